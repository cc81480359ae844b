# Sourced by install-tools.sh: one function for each place that a program can come from.
# Each returns non-zero where this machine cannot use that source, so callers chain them.

link_programs() { # FOLDER PROGRAM...
  local folder=$1 program
  shift
  for program; do
    [[ -x $folder/$program ]] && ln -sf "$folder/$program" "$cache/bin/$program" || return
  done
}

from_conda() { # NAME "SPEC..." PROGRAM...
  local dir=$cache/envs/$1 recipe=$2 client specs
  shift 2
  if ! is_current "$dir" "$recipe"; then
    client=$(command -v micromamba || command -v mamba || command -v conda) || return
    say "Installing $recipe from conda-forge in $dir"
    read -ra specs <<<"$recipe"
    rm -rf "$dir"
    # Without the override, a machine with a GPU gets gigabytes of CUDA libraries.
    CONDA_OVERRIDE_CUDA='' "$client" create --yes --quiet --prefix "$dir" \
      --override-channels --channel conda-forge "${specs[@]}" >&2 || return
    stamp "$dir" "$recipe"
  fi
  link_programs "$dir/bin" "$@"
}

is_root() { ((EUID == 0)); }

refresh_apt() {
  [[ -n ${apt_is_fresh:-} ]] || ! is_root || apt-get update -qq >&2 || true
  apt_is_fresh=1
}

# Unpacks Debian packages instead of installing them: that needs no root, and starts no
# system daemon on a public port. It suits Go programs, which need only libc.
from_deb() { # "PACKAGE..." PROGRAM...
  local packages dir package
  read -ra packages <<<"$1"
  shift
  have apt-get && have dpkg-deb || return
  dir=$cache/debs/${packages[0]}
  say "Unpacking Debian's ${packages[0]} in $dir"
  refresh_apt
  rm -rf "$dir" && mkdir -p "$dir" || return
  # Releases split these packages differently, so only the programs' presence is checked.
  for package in "${packages[@]}"; do
    (cd "$dir" && apt-get download -qq "$package" && dpkg-deb --extract "$package"_*.deb .) \
      >>"$dir/apt.log" 2>&1 || true
  done
  rm -f "$dir"/*.deb
  [[ -d $dir/usr/bin ]] && link_programs "$dir/usr/bin" "$@" && return
  cat "$dir/apt.log" >&2
  return 1
}

from_apt() { # PACKAGE
  have apt-get && is_root || return
  say "Installing Debian's $1"
  refresh_apt
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends \
    -o DPkg::Lock::Timeout=300 "$1" >/dev/null
}

pip_install() { # PYTHON ARGUMENT...
  local python=$1
  shift
  PIP_ROOT_USER_ACTION=ignore "$python" -m pip install --quiet --disable-pip-version-check "$@"
}

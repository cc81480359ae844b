#!/usr/bin/env bash
# Runs the GPU check. The jobs use the Python that has PyTorch, in which nothing is installed.
# kerneltide itself runs from the wheels in .wheels if they fit, and otherwise from .venv.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

find_torch_python() {
  local name names=(python3 python "$cache/envs/torch/bin/python")
  [[ -z ${TORCH_PYTHON:-} ]] || names=("$TORCH_PYTHON")
  for name in "${names[@]}"; do
    "$name" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("torch"))' 2>/dev/null &&
      command -v "$name" && return
  done
  die "found no Python with PyTorch. Name one: make gpu-check TORCH_PYTHON=/path/to/python"
}

version_of() { "$1" -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null; }

# Prints the first Python that the carried wheels are for.
python_for_wheels() {
  local name version
  for name in "$torch_python" python3 python3.{14,13,12,11}; do
    version=$(version_of "$name") && [[ -d $root/.wheels/$version ]] && command -v "$name" && return
  done
}

# A wheel is a zip file, so this needs no pip, which many machines' Pythons lack.
unpack_wheels() { # PYTHON FOLDER
  local version packages wheel
  version=$(version_of "$1")
  packages=$2/lib/python$version/site-packages
  "$1" -m venv --without-pip "$2"
  for wheel in "$root/.wheels/$version"/*.whl; do
    "$1" -m zipfile --extract "$wheel" "$packages"
  done
  printf '%s\n' "$root/services" >"$packages/kerneltide.pth"
}

torch_python=$(find_torch_python)
advice="Where there is a network, run: make gpu-wheels FOR=$(version_of "$torch_python")"
venv=$root/.venv
if python=$(python_for_wheels); then
  venv=$(mktemp -d)
  trap 'rm -rf "$venv"' EXIT
  unpack_wheels "$python" "$venv"
elif [[ -d $root/.wheels && ! -d $venv ]]; then
  die "the wheels are for Python $(ls "$root/.wheels"), which is not here. $advice"
else
  "$root/scripts/install-python.sh" || die "kerneltide could not be installed. $advice"
fi
cd "$root"
"$venv/bin/python" -m gpu_check --python "$torch_python" "$@"

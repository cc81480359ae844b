# Sourced by the other scripts: where downloads are kept, and how a step fails.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/kerneltide
PATH=$PATH:$cache/bin

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

# A stamp holds the recipe that a folder was built from and is written last, so an
# interrupted install and a changed recipe both lead to a new install.
is_current() { [[ -f $1/.stamp && $(<"$1/.stamp") == "$2" ]]; }
stamp() { printf '%s' "$2" >"$1/.stamp"; }

# Prints the first Python that is recent enough for the project.
find_python() {
  local name
  for name in ${PYTHON:+"$PYTHON"} python3 python3.{14,13,12,11}; do
    if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      printf '%s\n' "$name"
      return
    fi
  done
  die "Python 3.11 or later is needed. Install it, or name yours: PYTHON=/path/to/python"
}

# Prints the project's dependencies, less the two large ones that only tables need.
agent_dependencies() { # PYTHON
  "$1" -c 'import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' <"$root/pyproject.toml" |
    grep -Ev '^(duckdb|pyarrow)\b'
}

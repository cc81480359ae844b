#!/usr/bin/env bash
# Installs this checkout, editable, in .venv. With the argument "dev", the development tools too.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
source "$root/scripts/sources.sh"

extra=${1:-}
venv=$root/.venv
recipe="$root $(cksum <"$root/pyproject.toml")"
is_current "$venv" "$recipe dev" || is_current "$venv" "$recipe $extra" && exit

if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
  python=$(find_python)
  "$python" -m venv --clear "$venv" ||
    die "$python could not create $venv. On Debian: sudo apt-get install python3-venv"
fi
say "Installing kerneltide in $venv"
pip_install "$venv/bin/python" --editable "$root${extra:+[$extra]}"
"$venv/bin/python" -m compileall -q "$root/services"
stamp "$venv" "$recipe $extra"

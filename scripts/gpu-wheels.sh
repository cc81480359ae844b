#!/usr/bin/env bash
# Downloads the project's dependencies to .wheels/VERSION, for a Linux machine without a network.
# The arguments are that machine's Python version and processor.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

version=${1:-3.12}
machine=${2:-x86_64}
[[ $version =~ ^3\.[0-9]+$ ]] || die "give a Python version such as 3.12, not $version"
python=$(find_python)
mapfile -t needs < <(agent_dependencies "$python")

# Only one set is kept, so that what has to be carried stays small.
rm -rf "$root/.wheels"
"$python" -m pip download --quiet --disable-pip-version-check --only-binary=:all: \
  --python-version "$version" --implementation cp --dest "$root/.wheels/$version" \
  --platform=manylinux{_2_28,_2_27,_2_17,2014,1}_"$machine" "${needs[@]}"
say "Carry .wheels ($(du -sh "$root/.wheels" | cut -f1)) with the checkout, and run make gpu-check there."

#!/usr/bin/env bash
# `make run`: all services on $TRACES, or on the demo job. Arguments go to `kerneltide run`.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

traces=${TRACES:-}
traces=${traces/#\~\//$HOME/}
if [[ -z $traces ]]; then
  input=(--demo)
elif [[ -e $traces ]]; then
  input=(-- "$traces")
else
  # Unquoted on purpose: what is not one path may be several, or a pattern.
  input=(-- $traces)
fi
exec "$root/.venv/bin/kerneltide" run "$@" "${input[@]}"

#!/bin/sh
# The tools of the crash experiment. Mirrors `execute` in workload.py.
set -eu
echo "$1" >>ledger
[ "$1" = fast ] || sleep 3
printf '%s ok' "$1"

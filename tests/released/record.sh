#!/bin/bash
# record.sh BIN NAME: stores in tests/released/NAME what the tools in BIN write, and what they make of it
# afterwards. Run it once for each release that changes a format, with that release's tools.
set -euo pipefail

here=$(cd "${0%/*}" && pwd)
PATH=$(realpath "$1"):$PATH
stored=$here/$2/stored results=$here/$2/results
mkdir "$here/$2" "$stored" "$results"

# Caches and runs remember absolute paths, so the work is done under one that says nothing.
work=/tmp/dit-release
mkdir $work
trap 'rm -r $work' EXIT
cd $work
# shellcheck source=inputs.bash
source "$here/inputs.bash"
copy_inputs "$here/.."
find photos masks flux sd3 -type f | LC_ALL=C sort | xargs sha256sum >"$here/$2/inputs.sha256"

for family in flux sd3; do
    list $family
    encode $family >/dev/null
    rm $family-cache/lock.mdb
    cp -r $family-cache "$stored"
    dit-cache ls --cache $family-cache --json >"$results/$family-samples.jsonl"
    dit-cache export $family-export --cache $family-cache --quiet | sort | xargs sha256sum >"$results/$family-export.sha256"
done

for run in "${!RUNS[@]}"; do
    train_run "$run" --max-train-steps $STORED_STEPS >/dev/null
    [ "$run" != $VALIDATED ] || validate_run "$run" >/dev/null
    find "$run" -name .lock -delete
    cp -r "$run" "$stored"
    train_run "$run" --max-train-steps $ALL_STEPS >/dev/null
    validate_run "$run" >/dev/null
    cp "$run/metrics.jsonl" "$results/$run-metrics.jsonl"
    cp "$run/validation/loss.jsonl" "$results/$run-loss.jsonl"
done

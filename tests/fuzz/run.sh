#!/usr/bin/env bash
# Runs a fuzz target from seeds that it makes of the project's test files.
#
#     tests/fuzz/run.sh PROGRAM SECONDS    a fresh random run; the log and any finding stay beside bin/
#     tests/fuzz/run.sh PROGRAM quick      a fixed seed and count
set -euo pipefail

program=$(realpath "$1")
name=${program##*/}
kept=${program%/bin/*}
tests=$(realpath "${0%/*}/..")
# The targets write a file or two for each input, so memory is the better place.
work=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/corpus" "$work/scratch"

# shellcheck source=seeds.bash
source "$tests/fuzz/seeds.bash"
(cd "$work/corpus" && "seed_$name")

cd "$work/scratch"
# libFuzzer's own status for a crash is 77, which marks a skipped suite.
flags=(-error_exitcode=1 -timeout=120 -rss_limit_mb=2048 -max_len=16384 -close_fd_mask=3 -print_final_stats=1
    "-artifact_prefix=$kept/$name-")
[[ ! -f ../dictionary ]] || flags+=(-dict=../dictionary)
export HOME=$PWD HF_HOME=$PWD OMP_NUM_THREADS=1
if [[ $2 == quick ]]; then
    # Leaks are looked for once, at the end. The process's table of input files grows, which would start a search
    # of the whole heap after most inputs.
    "$program" "${flags[@]}" -detect_leaks=0 -seed=1 -runs=2000 ../corpus
    exit
fi

TIMEFORMAT='%0R s, %0U+%0S s of CPU'
if ! took=$({ time "$program" "${flags[@]}" "-max_total_time=$2" ../corpus &>"$kept/$name.log"; } 2>&1); then
    grep -v '^#[0-9]*\s' "$kept/$name.log" | tail -n 60
    exit 1
fi
echo "$name: clean after $took, $(awk '$2 == "DONE" { print substr($1, 2) " inputs, " $4 " edges" }' "$kept/$name.log")"

#!/usr/bin/env bats
# How gpu-check treats its parts, with scripts in place of the programs that it runs.

load ../tools/helpers

mock() { # PATH COMMANDS
    mkdir -p "$(dirname "$1")"
    printf '#!/bin/sh\n%s\n' "$2" >"$1"
    chmod +x "$1"
}

setup() {
    work=$BATS_TEST_TMPDIR
    PATH=$work/path:$PATH
    mock "$work/path/make" 'echo "$@"'
    mock "$work/path/nvidia-smi" 'printf "name, compute_cap, driver\nA, 12.0, 580.1.2\nB, 8.9, 580.1.2\n"'
    mock "$work/path/compute-sanitizer" 'case $* in *racecheck*) echo "a hazard" && exit 9 ;; esac'
    mock "$work/build/tests/test-ops" true
    mock "$work/build/bin/dit-train" 'echo "{\"loss\": 1.5}"'
    cd "$ROOT" || return
}

check() { # MODE SECONDS
    run -1 tests/gpu/check.sh "$1" "$work/build" "$work/no-kit" "$work/report" "$2"
    report=$(tr -s ' ' <"$work/report")
}

@test "it builds for the cards present, goes on past failures, and reports each part" {
    check real 580
    contains "$report" "CUDA_ARCHS=89 120"
    for verdict in "ok ops" "FAIL parity" "ok memcheck" "FAIL racecheck" "ok step-512" "ok same-loss"; do
        contains "$report" $'\n'"$verdict "
    done
    contains "$report" "a hazard"
    contains "${lines[-1]}" "10 passed, 2 failed, 0 skipped"
}

@test "a loss that streaming changes, or that is not finite, is a failure" {
    for loss in '1.$#' null; do
        mock "$work/build/bin/dit-train" "echo '{\"loss\":' $loss}"
        check real 580
        contains "$report" "FAIL same-loss"
    done
}

@test "a part that hangs is stopped, and a rehearsal is labelled" {
    mock "$work/path/make" 'sleep 600'
    check simulated 3
    contains "$report" "TIMEOUT build"
    contains "$report" "=== step-1024-streamed"
    contains "$(head -n 1 <<<"$report")" SIMULATED
}

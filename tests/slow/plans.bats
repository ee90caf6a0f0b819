#!/usr/bin/env bats
# shellcheck disable=SC2154 # runs_as_planned sets step
# Each promised plan, run at full size on the simulated card.

load ../plans/promises

setup() {
    [ -x "$SIM_BIN/dit-train" ] || skip "the simulated GPU needs the headers of the CUDA toolkit"
}

# Without --gpu, --host-memory does not limit the page cache, so weights may stream from this machine's.
on_simulated_card() {
    local condition=$2 host=()
    if [[ $* == *--host-memory* ]]; then
        condition=${condition/ and resident/}
    else # the default follows the free memory, which may change between the runs that are compared
        host=(--host-memory "$(awk '/^MemAvailable:/ { print int($2 / 2^20) - 4 }' /proc/meminfo)G")
    fi
    DIT_SIM_GPU=$1 runs_as_planned "$condition" "${@:3}" "${host[@]}"
}

@test "each promised plan runs, and the device counts what the plan says" {
    for_each_promise on_simulated_card
}

@test "a step on an H100 waits for the device once, at its end" {
    # shellcheck disable=SC2086 # the flags are words
    on_simulated_card h100 true $FLUX
    jq -e '.host_waits == 1' <<<"$step"
}

@test "with default flags, dit-validate runs on an RTX 4090 beside the trainer, and in 3 GiB" {
    need_shared
    cd "$BATS_TEST_TMPDIR"
    export DIT_SIM_GPU=rtx-4090 DIT_SIM_ARITHMETIC=0 DIT_SIM_REPORT=$COUNTS
    "$TEST_BIN/make-random-model" --sparse --lists "$SHARED/data/models" --output model
    "$SIM_BIN/dit-bucket" "$ROOT/tests/data/images/square" --upscale --minimum-image-size 16
    "$SIM_BIN/dit-vae-encode" --model model
    "$SIM_BIN/dit-text-encode" --validation-prompt "a red dog"
    "$SIM_BIN/dit-train" --max-train-steps 1
    held_mib=$(($(counted peak_device_bytes) / 2 ** 20 + 1))
    DIT_SIM_HELD_MIB=$held_mib run -0 --separate-stderr "$SIM_BIN/dit-validate" --validation-num-inference-steps 1
    [ -s "${lines[0]}" ]
    small=("$SIM_BIN/dit-validate" --validation-num-inference-steps 2 --memory-budget 3G)
    planned=$("${small[@]}" --plan --json | jq -e .device_bytes)
    run -0 --separate-stderr "${small[@]}"
    [ -s "${lines[0]}" ]
    holds "$(counted peak_device_bytes) <= $planned && $planned <= 3 * 2**30"
    holds "$planned <= $(counted peak_device_bytes) * 105 / 100 + 64 * 2**20"
}

@test "random models, buckets and budgets" {
    "$ROOT/tests/plans/budgets.sh" cpu {100..139}
    "$ROOT/tests/plans/budgets.sh" sim {100..119}
}

#!/usr/bin/env bats
# shellcheck disable=SC2154 # real_size_steps sets plan

load ../sim/helpers

@test "FLUX.1-dev at 1024 px streams through 6 GiB of an RTX 4090, as planned" {
    [ -x "$SIM_BIN/dit-train" ] || skip "the simulated GPU needs the headers of the CUDA toolkit"
    export DIT_SIM_GPU=rtx-4090
    real_size_steps 2 --memory-budget 6G
    holds "$(counted peak_device_bytes) <= 6 * 2**30"
    # Beyond two steps, at most the budget's worth of resident weights, and 3.3 billion for modulation.
    extra=$(($(counted uploaded_bytes) - 2 * $(jq .streamed_bytes <<<"$plan")))
    holds "$extra >= 0 && $extra <= 6 * 2**30 + 2 * 33 * 10**8"
}

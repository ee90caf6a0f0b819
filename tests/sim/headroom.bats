#!/usr/bin/env bats
# What a plan that fills the card leaves free: for a desktop, and for code that loads later.
# shellcheck disable=SC2119,SC2120,SC2154 # run passes arguments on, and bats sets stderr

load helpers

export DIT_SIM_GPU=rtx-4090 DIT_SIM_ARITHMETIC=0
CARD_MIB=24100

# FLUX.1 at 1024 px takes all that it is given of this card.
plan() {
    "$SIM_BIN/dit-train" --plan --json --model flux1-dev --resolution 1024 "$@"
}

# leaves_mib LEAST: the plan in $output leaves that much of the card, and less than 512 MiB more.
leaves_mib() {
    local left=$((CARD_MIB - $(jq -e .device_bytes <<<"$output") / 2 ** 20))
    holds "$left >= $1 && $left < $1 + 512"
}

@test "a card with no desktop is filled, with no remark" {
    run -0 --separate-stderr plan
    leaves_mib 0
    [[ $stderr != *DIT_CUDA_HEADROOM* ]]
}

@test "WSL2 is left 2 GiB and a display 1 GiB, whatever the budget, and the run says so" {
    DIT_SIM_FAULT=wsl2 run -0 --separate-stderr plan
    leaves_mib 2048
    contains "$stderr" "leaving 2.0 GiB of the GPU free, since under WSL2"
    DIT_SIM_FAULT=display run -0 --separate-stderr plan --memory-budget 24G
    leaves_mib 1024
    contains "$stderr" "leaving 1.0 GiB of the GPU free, since it drives a display"
}

@test "DIT_CUDA_HEADROOM sets the size on any card" {
    DIT_SIM_FAULT=wsl2 DIT_CUDA_HEADROOM=0 run -0 --separate-stderr plan
    leaves_mib 0
    DIT_CUDA_HEADROOM=3G run -0 --separate-stderr plan
    leaves_mib 3072
    DIT_CUDA_HEADROOM=lots refuses 2 "DIT_CUDA_HEADROOM: 'lots' is not a size" plan
    DIT_CUDA_HEADROOM=3 refuses 2 "give one such as" plan
    DIT_CUDA_HEADROOM=3G run -0 --separate-stderr plan --gpu rtx-4090
    jq -e '.device_bytes <= 21 * pow(2; 30)' <<<"$output"
}

@test "a headroom that leaves too little is no reason to try again" {
    DIT_CUDA_HEADROOM=23G refuses 1 "DIT_CUDA_HEADROOM" plan
}

@test "FLUX.1 at 1024 px fits 8 GB under WSL2, of which Windows holds 1 GB" {
    DIT_SIM_FAULT=wsl2 DIT_SIM_HELD_MIB=$((CARD_MIB - 7100)) plan | jq -e .fits
}

@test "pinning that WSL2 refuses is not blamed on a container" {
    DIT_SIM_FAULT=wsl2,invalid-pinning run -0 --separate-stderr "$SIM_BIN/dit-train" --benchmark --model "$TINY_MODEL" \
        --resolution 64 --max-train-steps 1
    contains "$stderr" "WSL2 allows little"
}

@test "weights are pinned within --host-memory, and under WSL2 only if it is given" {
    local streaming=("$SIM_BIN/dit-train" --benchmark --model sd3-medium --resolution 256 --max-train-steps 1
        --stream-weights all)
    export DIT_SIM_FAULT=wsl2 DIT_SIM_REPORT=$COUNTS
    /usr/bin/time -o "$BATS_TEST_TMPDIR/kib" -f %M "${streaming[@]}" --host-memory 2G
    holds "$(counted peak_pinned_bytes) > 2**29 && $(cat "$BATS_TEST_TMPDIR/kib") <= 2 * 2**20"
    "${streaming[@]}"
    holds "$(counted peak_pinned_bytes) <= 2**28"
}

@test "cuDNN starts on a full card, because its code loads lazily" {
    need_cudnn
    local full=("$SIM_BIN/dit-train" --benchmark --model sd3-medium --resolution 512 --max-train-steps 1)
    DIT_SIM_HELD_MIB=20000 run -0 --separate-stderr env -u CUDA_MODULE_LOADING "${full[@]}"
    [[ $stderr != *cuDNN* ]]
    DIT_SIM_HELD_MIB=20000 CUDA_MODULE_LOADING=EAGER run -0 --separate-stderr "${full[@]}"
    contains "$stderr" "cuDNN does not start"
}

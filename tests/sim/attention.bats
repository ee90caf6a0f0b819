#!/usr/bin/env bats
# Which engine takes attention, and what a user sees when the fastest is missing or wrong.
# shellcheck disable=SC2030,SC2031,SC2119,SC2120,SC2154 # each test has its own variables, run passes arguments on, and bats sets stderr

load helpers

OPS=$BATS_TEST_TMPDIR/ops.jsonl

# The tiny model's heads have 64 elements, which the fused engines take.
train() {
    DIT_SIM_REPORT=$COUNTS DIT_SIM_OPS=$OPS "$SIM_BIN/dit-train" --benchmark --json --model "$TINY_MODEL" \
        --resolution 64 --max-train-steps 1 --max-sequence-length 16 "$@"
}

# is_fused BACKWARD-LAUNCHES: one for cuDNN, two if its dq is mended, three for the project's kernels.
is_fused() {
    jq -se --argjson backward "$1" 'map(select(.op | startswith("attention"))) | length > 0 and
        all(.tensor_cores and .launches == (if .op == "attention" then 1 else $backward end))' "$OPS"
}

@test "cuDNN takes attention in both directions, with no call refused" {
    need_cudnn
    run -0 --separate-stderr train
    [[ $stderr != *warning* ]]
    is_fused 1
    holds "$(counted cudnn_calls) > 0 && $(counted refusals) == 0"
}

@test "planning in the background stays within the plan, and on the chosen GPU" {
    need_cudnn
    export DIT_SIM_ARITHMETIC=0 DIT_SIM_GPUS=2
    planned=$(train --threads 8 --device cuda:1 --plan | jq .device_bytes)
    train --threads 8 --device cuda:1
    holds "$(counted peak_device_bytes) <= $planned && $planned <= $(counted peak_device_bytes) + 64 * 2**20"
}

@test "cuDNN takes a large batch in groups, aligned or not" {
    need_cudnn
    for batch in 5 6; do
        DIT_SIM_REPORT=$COUNTS run -0 --separate-stderr "$SIM_BIN/test-ops" --device cuda --no-far "batch$batch,size64"
        [ -z "$stderr" ]
        holds "$(counted cudnn_calls) > 0 && $(counted refusals) == 0"
    done
}

@test "a missing, old or wrong cuDNN is named once, and the project's kernels give the same loss" {
    need_cudnn
    local fault loss
    loss=$(train | jq .loss)
    for fault in "no-cudnn:does not load" "old-cudnn:9.10.2 needs a multiple of 128" \
        "no-cudnn-engine:finds no engine" "no-nvrtc:finds no engine, and the libnvrtc" \
        "mismatched-cudnn:is for CUDA" "wrong-cudnn:gives wrong values" "unmasked-cudnn:gives wrong values"; do
        DIT_SIM_FAULT=${fault%%:*} run -0 --separate-stderr train --resolution 48
        contains "$stderr" "cuDNN ${fault#*:}"
        holds "$(grep -c 'warning.*slower kernel' <<<"$stderr") == 1"
        is_fused 3
    done
    DIT_SIM_FAULT=wrong-cudnn train | jq -e "(.loss / $loss - 1 | fabs) < 0.005"
}

@test "a run with many sizes says how many kernels it waits for" {
    need_cudnn
    cd "$BATS_TEST_TMPDIR"
    "$DIT_BIN/dit-bucket" "$ROOT/tests/data/images/square" --resolution 32,48,64,80,96 --bucket-reso-steps 16 --upscale \
        --minimum-image-size 16 --quiet
    "$DIT_BIN/dit-vae-encode" --device cpu --model "$TINY_MODEL" --quiet
    "$DIT_BIN/dit-text-encode" --device cpu --max-sequence-length 16 --quiet
    export DIT_SIM_ARITHMETIC=0
    run -0 --separate-stderr train --cache none
    [[ $stderr != *compiles* ]]
    run -0 --separate-stderr "$SIM_BIN/dit-train" --max-train-steps 1
    # Five sizes, two directions, and the layouts of the two kinds of block.
    contains "$stderr" "cuDNN compiles 20 attention kernels"
}

@test "an old cuDNN's warning gives the cost and the remedy, and comes only for the buckets that pay" {
    need_cudnn
    export DIT_SIM_FAULT=old-cudnn DIT_SIM_ARITHMETIC=0
    run -0 --separate-stderr train
    contains "$stderr" "45% longer on an H100"
    contains "$stderr" "make cudnn"
    run -0 --separate-stderr train --resolution 128 --max-sequence-length 64
    [[ $stderr != *warning* ]]
}

@test "a cuDNN for another major version of CUDA runs with the cuBLASLt that pip put beside it" {
    need_cudnn
    DIT_SIM_FAULT=mismatched-cudnn,cublas-beside-cudnn run -0 --separate-stderr train
    [[ $stderr != *warning* ]]
    is_fused 1
}

@test "a toolkit that is older than a Blackwell card is named, and is no fault on an earlier card" {
    need_cudnn
    export DIT_SIM_ARITHMETIC=0
    DIT_SIM_GPU=rtx-5090 DIT_SIM_FAULT=old-toolkit run -0 --separate-stderr train
    contains "$stderr" "built with CUDA 12.0, which is older than the NVIDIA GeForce RTX 5090"
    contains "$stderr" "needs the libnvrtc of CUDA 12.8"
    DIT_SIM_GPU=rtx-5090 run -0 --separate-stderr train
    [[ $stderr != *warning* ]]
    DIT_SIM_GPU=rtx-4090 DIT_SIM_FAULT=old-toolkit run -0 --separate-stderr train
    [[ $stderr != *warning* ]]
}

@test "on Hopper, half a last tile of keys and very low scores give the right dq, and stay on cuDNN" {
    need_cudnn
    for order in forward reverse; do
        DIT_SIM_THREADS=$order DIT_SIM_REPORT=$COUNTS run -0 "$SIM_BIN/test-ops" --device cuda low-scores
        [[ $output != *cuDNN* ]]
        holds "$(counted cudnn_calls) > 0"
    done
}

# 48 text tokens and the picture's 16 make half a tile.
@test "only Hopper's half tiles get the launch that mends dq, and the plan counts it" {
    need_cudnn
    run -0 --separate-stderr train --max-sequence-length 48
    [[ $stderr != *warning* ]]
    is_fused 2
    jq -se 'map(select(.op == "attention_backward")) | all(.launches == .planned_launches)' "$OPS"
    DIT_SIM_GPU=rtx-4090 train --max-sequence-length 48
    is_fused 1
}

# ops_of FAULT CASE: the forward and backward op of one small case.
ops_of() {
    DIT_SIM_FAULT=$1 DIT_SIM_REPORT=$COUNTS DIT_SIM_OPS=$OPS run -0 "$SIM_BIN/test-ops" --device cuda --quick "$2"
}

@test "every version of cuDNN takes key counts at any length, in the launches that the plan counts" {
    need_cudnn
    for fault in "" old-cudnn oldest-cudnn; do
        ops_of "$fault" batch5,size64,counts
        [[ $output != *cuDNN* ]]
        holds "$(counted cudnn_calls) > 0 && $(counted refusals) == 0"
        jq -se 'group_by(.op) | length == 2 and all(any(.launches == .planned_launches))' "$OPS"
    done
}

@test "cuDNN takes grouped key heads, and leaves causal attention to the project's kernel" {
    need_cudnn
    DIT_SIM_GPU=rtx-4090 ops_of "" batch2,size64,grouped
    [[ $output != *cuDNN* ]]
    holds "$(counted cudnn_calls) > 0 && $(counted refusals) == 0"
    ops_of "" size64,causal,grouped
    holds "$(counted cudnn_calls) == 0"
    jq -se 'any(.tensor_cores and .launches == 1)' "$OPS"
}

@test "a cuDNN that lets in one masked key is caught in both directions, and the results are still right" {
    need_cudnn
    ops_of leaky-cudnn batch1,size128,grouped,counts
    contains "$output" "cuDNN gives wrong values, so attention over"
    contains "$output" "cuDNN gives wrong values, so attention's gradient over"
}

@test "the project's kernels agree with the reference on Turing, and on later cards without cuDNN" {
    DIT_SIM_GPU=rtx-8000 DIT_SIM_THREADS=reverse "$SIM_BIN/test-ops" --device cuda --quick size128
    DIT_SIM_GPU=rtx-8000 "$SIM_BIN/test-ops" --device cuda --quick size64
    DIT_SIM_FAULT=no-cudnn "$SIM_BIN/test-ops" --device cuda --quick size128
}

@test "a wrong fused kernel stops the run before a step, and the remedy that it names works" {
    local barrier
    barrier=$(cd "$ROOT" && grep -Hn __syncthreads kernels/cuda/fused_attention.cu | cut -d: -f1,2)
    export DIT_SIM_SKIP_BARRIER=$barrier DIT_SIM_FAULT=no-cudnn
    refuses 1 "set DIT_CUDA_PORTABLE=1" train
    DIT_CUDA_PORTABLE=1 train
}

@test "--deterministic leaves cuDNN the forward pass only, since its sums for dq have no fixed order" {
    need_cudnn
    run -0 --separate-stderr train --deterministic
    [[ $stderr != *warning* ]]
    is_fused 3
    holds "$(counted cudnn_calls) > 0"
}

#!/usr/bin/env bats
# A card without bf16.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load ../tools/training

on() {
    DIT_SIM_GPU=$1 DIT_SIM_REPORT=$COUNTS "$SIM_BIN/$2" --device cuda "${@:3}"
}

SMALL=(--rank 2 --lora-target to_v)

@test "it trains and renders in fp16, encodes in fp32, and says so" {
    train "${SMALL[@]}" --max-train-steps 2 --mixed-precision no --output-dir exact
    run -0 --separate-stderr on rtx-8000 dit-train "${SMALL[@]}" --max-train-steps 2
    contains "$stderr" "has no bf16 products, so this runs in fp16"
    holds "$(counted refusals) == 0"
    follows exact output

    run -0 --separate-stderr on rtx-8000 dit-validate output/adapters/output-2.safetensors --validation-resolution 16 \
        --validation-num-inference-steps 1 --validation-prompt "a red circle"
    contains "$stderr" "runs in fp16"
    [ -s "${lines[0]}" ]
    run -0 --separate-stderr on rtx-8000 dit-text-encode --append --validation-prompt "a green star"
    contains "$stderr" "runs in fp32"
    holds "$(counted refusals) == 0"
}

@test "a run goes on from a card with bf16, and one in fp32 does not become fp16" {
    on a40 dit-train "${SMALL[@]}" --max-train-steps 1
    on rtx-8000 dit-train "${SMALL[@]}" --max-train-steps 2

    train "${SMALL[@]}" --max-train-steps 1 --mixed-precision no --output-dir fp32
    refuses 2 '--mixed-precision was "no"' on rtx-8000 dit-train "${SMALL[@]}" --max-train-steps 2 --output-dir fp32
}

@test "the loss scale adds no wait for the GPU" {
    export DIT_SIM_ARITHMETIC=0
    for steps in 2 5; do
        on rtx-8000 dit-train "${SMALL[@]}" --benchmark --max-train-steps $steps
        waits+=("$(counted host_waits)")
    done
    holds "${waits[1]} - ${waits[0]} == 3"
}

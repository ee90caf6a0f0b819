#!/usr/bin/env bats
# The real cuDNN compiles the shipped attention graphs for each architecture, within the planned workspace.

load ../tools/helpers

plans() { # TYPE,BATCH,HEADS,TOKENS,SIZE PASS...
    local planner=$DIT_BIN/../cudnn/plan-attention capability pass cases=()
    [ -x "$planner" ] || skip "needs cuDNN 9.8 or later, and the toolkit's stub driver"
    for capability in 80 86 89 90 100 120; do
        for pass in "${@:2}"; do
            cases+=("$capability,$1,$pass")
        done
    done
    LD_LIBRARY_PATH=${planner%/*} "$planner" "${cases[@]}"
}

@test "FLUX.1 at 1024 px" {
    plans bf16,1,24,4608,128 forward backward sampling
}

@test "FLUX.1 at 512 px in fp16, in a batch that goes backward in groups" {
    plans fp16,6,24,1536,128 forward backward
}

@test "SD3.5 Large at 1024 px, whose token count is odd" {
    plans bf16,3,38,4429,64 forward backward
}

@test "Z-Image at 1024 px, with key counts, alone and in a batch that ends on half a tile" {
    plans bf16,1,30,4256,128 masked-forward masked-backward masked-sampling
    plans fp16,3,30,4160,128 masked-forward masked-backward
}

@test "grouped key heads, with key counts and without" {
    plans bf16,2,32/8,544,128 forward backward masked-forward masked-backward
}

#!/usr/bin/env bats
# Rounded bases and 8-bit products on the simulated GPU. tests/parity has the bases' values.

load helpers

train() {
    "$SIM_BIN/dit-train" --cache "$BATS_FILE_TMPDIR/cache" --device cuda --quiet \
        --init-lora "$ROOT/tests/data/loras/schnell-rank8.safetensors" "$@"
}

setup_file() {
    local cache=(--cache "$BATS_FILE_TMPDIR/cache")
    "$DIT_BIN/dit-bucket" "$ROOT/tests/data/images/tall" "${cache[@]}" --resolution 64 --bucket-reso-steps 16 \
        --minimum-image-size 16
    "$DIT_BIN/dit-vae-encode" "${cache[@]}" --device cpu --model "$TINY_MODEL"
    "$DIT_BIN/dit-text-encode" "${cache[@]}" --device cpu --max-sequence-length 16
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

@test "codes that stream from the host give the resident run's bits, whichever stream runs ahead" {
    for base in --base-model-precision=nf4 --matmul-precision={int8,fp8}; do
        train "$base" --use-dora --dump-step resident
        least=$({ train "$base" --use-dora --plan --json --memory-budget 1M || true; } | jq .device_bytes)
        train "$base" --use-dora --plan --json --memory-budget "$least" | jq -e '.streamed_bytes > 0'
        for order in late copies-first; do
            DIT_SIM_STREAMS=$order train "$base" --use-dora --stream-weights all --dump-step streamed
            cmp resident streamed
        done
    done
}

@test "int8 products take tensor cores on Turing and on Hopper, and give the 16-bit gradient's direction" {
    for card in rtx-8000 h100; do
        export DIT_SIM_GPU=$card
        train --dump-step exact
        DIT_SIM_OPS=ops.jsonl train --matmul-precision int8 --dump-step rounded
        jq -se 'map(select(.op == "int8_gemm")) | length > 10 and all(.tensor_cores and .launches == .planned_launches)' \
            ops.jsonl
        "$TEST_BIN/step-error" exact rounded | jq -e '.cosine >= 0.99 and .gradient_error > 0'
    done
}

@test "fp8 products take cuBLASLt on Hopper, and give the 16-bit gradient's direction" {
    train --dump-step exact
    DIT_SIM_OPS=ops.jsonl DIT_SIM_REPORT=$COUNTS DIT_CUDA_FALLBACKS=fallbacks train --matmul-precision fp8 --dump-step rounded
    [ ! -s fallbacks ]
    holds "$(counted refusals) == 0"
    jq -se 'map(select(.op == "fp8_gemm")) | length > 10 and all(.tensor_cores and .launches == .planned_launches)' \
        ops.jsonl
    "$TEST_BIN/step-error" exact rounded | jq -e '.cosine >= 0.97'
    train --base-model-precision fp8 --dump-step widened
    "$TEST_BIN/step-error" widened rounded | jq -e '.gradient_error > 0.01'
}

@test "where cuBLASLt lacks fp8 products or gets them wrong, the weights are widened" {
    while read -r fault message; do
        DIT_SIM_FAULT=$fault run -0 "$SIM_BIN/test-ops" --device cuda --quick --no-far fp8,n144
        contains "$output" "product in fp8; this product and any like it run in 16 bits"
        contains "$output" "$message"
    done <<END
old-toolkit build dit with CUDA 12.9 or later
wrong-cublaslt gives wrong values
END
}

@test "a wrong fp8 kernel costs only the runs that use it their speed" {
    train --base-model-precision fp8 --dump-step widened
    for file in fp8.cu transpose_codes.cu; do
        barrier=$file:$(grep -n -m 1 __syncthreads "$ROOT/kernels/cuda/$file" | cut -d : -f 1)
        DIT_SIM_SKIP_BARRIER=$barrier run -0 train --matmul-precision fp8 --dump-step fallen-back
        contains "$output" "an fp8 product gave wrong values in the self-check"
        "$TEST_BIN/step-error" widened fallen-back | jq -e '.cosine > 0.999'
    done
    DIT_SIM_SKIP_BARRIER=$barrier run -0 train --dump-step exact
    [[ $output != *self-check* ]]
}

@test "the VAE's group norms make the launches that the plan counts" {
    "$DIT_BIN/dit-bucket" "$ROOT/tests/data/images/tall" --cache vae --resolution 32 --bucket-reso-steps 16 \
        --minimum-image-size 16 --quiet
    DIT_SIM_OPS=ops.jsonl "$SIM_BIN/dit-vae-encode" --cache vae --model "$TINY_MODEL" --device cuda
    jq -se 'map(select(.op | startswith("group_"))) | length > 0 and all(.launches == .planned_launches)' ops.jsonl
}

@test "where cuBLASLt has no int8 product, Turing's plain kernel gives the same sums" {
    DIT_SIM_GPU=rtx-8000 DIT_SIM_FAULT=no-cublaslt run -0 "$SIM_BIN/test-ops" --device cuda --quick --no-far int8_gemm/7x
    contains "$output" "product in int8; this product and any like it take the portable path"
}

# Where they differ, cuBLASLt takes over and the case still passes. Only a small card gives these tall tiles.
@test "our int8 kernel gives the bits of cuBLASLt's product, in short and tall tiles and with a low-rank term" {
    for rows in 6 7 9 139 2400 6150; do
        DIT_SIM_GPU=rtx-4060 run -0 "$SIM_BIN/test-ops" --device cuda --quick --no-far "int8_gemm/${rows}x"
        [[ $output != *fallback* ]]
    done
}

@test "an int8 kernel that goes wrong is reported, and changes no bit of the step" {
    train --matmul-precision int8 --dump-step right
    barrier=$(cd "$ROOT" && grep -Hno -m 1 '__syncthreads()' kernels/cuda/int8_product.cu | cut -d: -f1,2)
    DIT_SIM_SKIP_BARRIER=$barrier run -0 train --matmul-precision int8 --dump-step fallen-back
    contains "$output" "int8 kernel gives wrong values"
    cmp right fallen-back
}

@test "a wrong kernel that int8 cannot do without stops only the runs that use it" {
    barrier=int8_panels.cu:$(grep -n __syncthreads "$ROOT/kernels/cuda/int8_panels.cu" | tail -n 1 | cut -d : -f 1)
    DIT_SIM_SKIP_BARRIER=$barrier refuses 1 "leave out --matmul-precision" train --matmul-precision int8 --dump-step int8
    DIT_SIM_SKIP_BARRIER=$barrier train --dump-step exact
}

@test "a wrong LoRA kernel gives way, whether the self-check finds it or only a real shape does" {
    local flags=(--lora-dropout 0.1 --train-batch-size 3) # rows for more steps than a ring has stages
    train "${flags[@]}" --dump-step right
    barrier=lora_up.cu:$(grep -n -m 1 __syncthreads "$ROOT/kernels/cuda/lora_up.cu" | cut -d : -f 1)
    DIT_SIM_SKIP_BARRIER=$barrier run -0 train "${flags[@]}" --dump-step lowered
    contains "$output" "lora_up_backward kernel gives wrong values on the"
    "$TEST_BIN/step-error" right lowered | jq -e '.cosine > 0.999'
    DIT_SIM_FAULT=wrong-ring run -0 train "${flags[@]}" --dump-step partly-lowered
    contains "$output" "lora_up_backward kernel gives wrong values for"
    "$TEST_BIN/step-error" right partly-lowered | jq -e '.cosine > 0.999'
    DIT_SIM_FAULT=wrong-ring run -1 "$SIM_BIN/test-ops" --device cuda --quick --no-far lora_down_backward/531x
}

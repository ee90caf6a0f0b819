#!/usr/bin/env bats
# Barriers and waits: with all of them, no order changes a bit; without any one, a test fails.
# shellcheck disable=SC2030,SC2031 # run sets status and output afresh each time

load helpers

STREAM_ORDERS=(late copies-first kernels-first)

train() {
    "$SIM_BIN/dit-train" --cache "$BATS_FILE_TMPDIR/cache" --device cuda --save-precision fp32 \
        --init-lora "$ROOT/tests/data/loras/schnell-rank8.safetensors" --max-train-steps 2 "$@"
}

# trains_alike FLAG...: it writes the adapter that the run with resident weights wrote.
trains_alike() {
    local output
    output=$(mktemp -d -p "$BATS_TEST_TMPDIR")
    train --output-dir "$output" "$@" &&
        cmp {"$output","$BATS_FILE_TMPDIR/resident"}/pytorch_lora_weights.safetensors
}

setup_file() {
    local cache=(--cache "$BATS_FILE_TMPDIR/cache")
    "$DIT_BIN/dit-bucket" "$ROOT/tests/data/images/tall" "${cache[@]}" --resolution 64 --bucket-reso-steps 16 \
        --minimum-image-size 16
    "$DIT_BIN/dit-vae-encode" "${cache[@]}" --device cpu --model "$TINY_MODEL"
    "$DIT_BIN/dit-text-encode" "${cache[@]}" --device cpu --max-sequence-length 16
    train --output-dir "$BATS_FILE_TMPDIR/resident"
    # A plan that does not fit reports the least that would.
    SMALL_BUDGET=$({ train --plan --json --memory-budget 1M || true; } | jq .device_bytes)
    export SMALL_BUDGET
}

@test "the ops agree with the reference in the other thread order" {
    DIT_SIM_THREADS=reverse "$SIM_BIN/test-ops" --device cuda --quick --no-far
}

@test "removing any one __syncthreads fails the test of the ops" {
    cd "$ROOT"
    # Blocks run one at a time here, so a barrier that only other blocks depend on cannot be missed.
    barriers=$(grep -rn '__syncthreads()' kernels/cuda | grep -v 'before other blocks' | cut -d: -f1,2)
    [ -n "$barriers" ]
    for barrier in $barriers; do
        found='' fault='' filter=()
        # One of these kernels runs only where cuBLASLt declines.
        [[ $barrier != */int8_panels.cu:* ]] || fault=no-cublaslt
        [[ $barrier != */int8_* ]] || filter=(--no-far int8_gemm/7x)
        [[ ! $barrier =~ /(fp8|transpose_codes) ]] || filter=(--no-far quantized_gemm/3x)
        [[ ! $barrier =~ /(lora_|tiles|partial_sums) ]] || filter=(lora_down_backward/6x)
        for order in forward reverse; do
            DIT_SIM_FAULT=$fault DIT_SIM_SKIP_BARRIER=$barrier DIT_SIM_THREADS=$order \
                run "$SIM_BIN/test-ops" --device cuda --quick "${filter[@]}"
            found+=$output
            ((status == 0)) || break
        done
        echo "without $barrier"
        [[ $found =~ "not ok"|"a kernel touched" ]]
    done
}

@test "streamed weights give the resident run's bits, in every order of the streams" {
    train --plan --json --memory-budget "$SMALL_BUDGET" | jq -e '.streamed_bytes > 0'
    for order in "${STREAM_ORDERS[@]}"; do
        DIT_SIM_STREAMS=$order trains_alike --memory-budget "$SMALL_BUDGET"
    done
}

@test "so do weights that are not pinned, under WSL2 or because the system refuses" {
    DIT_SIM_FAULT=wsl2 DIT_SIM_STREAMS=late trains_alike --memory-budget "$SMALL_BUDGET"
    DIT_SIM_FAULT=no-pinned-memory run -0 trains_alike --memory-budget "$SMALL_BUDGET"
    contains "$output" "the rest stream from the model's files"
}

@test "the base's predictions reach their targets in every order of the streams" {
    cd "$BATS_TEST_TMPDIR"
    cp -r "$BATS_FILE_TMPDIR/cache" .
    "$DIT_BIN/dit-bucket" "$ROOT/tests/data/images/tall" --resolution 64 --bucket-reso-steps 16 --minimum-image-size 16 \
        --trigger-word sks --preserve-class ring
    "$DIT_BIN/dit-text-encode" --device cpu
    flags=(--cache cache --max-train-steps 3 --output-name a)
    train "${flags[@]}" --output-dir resident
    for order in "${STREAM_ORDERS[@]}"; do
        DIT_SIM_STREAMS=$order train "${flags[@]}" --output-dir "$order" --stream-weights all
        cmp {resident,"$order"}/pytorch_lora_weights.safetensors
    done
}

@test "states that are offloaded to pinned memory start at zero, as resident ones do" {
    cd "$BATS_TEST_TMPDIR"
    full=("$SIM_BIN/dit-train" --cache "$BATS_FILE_TMPDIR/cache" --model-type full --max-train-steps 1 --deterministic)
    least=$({ "${full[@]}" --plan --json --memory-budget 1M || true; } | jq .device_bytes)
    "${full[@]}" --plan --memory-budget "$least" | grep 'kept off the device'
    "${full[@]}" --output-dir resident
    "${full[@]}" --output-dir offloaded --memory-budget "$least"
    cmp {resident,offloaded}/checkpoint-1/state.safetensors
}

# is_missed FAULT FLAG...: some order of the streams then gives another result.
is_missed() {
    local order
    for order in "${STREAM_ORDERS[@]}"; do
        DIT_SIM_FAULT=$1 DIT_SIM_STREAMS=$order run trains_alike --memory-budget "$SMALL_BUDGET"
        [[ $output != *"simulated GPU stopped"* ]]
        ((status == 0)) || return 0
    done
    return 1
}

@test "without its waits for uploads, a kernel reads a weight too early" {
    is_missed skip-waits-for-copies
}

@test "without its waits for kernels, an upload overwrites what is still read" {
    is_missed skip-waits-for-kernels
}

@test "without the host's waits for uploads, a pinned slot is refilled too early" {
    is_missed wsl2,skip-host-waits-for-copies # which pins no weights, so they pass through the slots
}

@test "without the host's waits for the compute stream, a result is read too early" {
    is_missed skip-host-waits-for-kernels
}

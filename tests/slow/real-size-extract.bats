#!/usr/bin/env bats
# dit-lora's arithmetic at FLUX.1-dev's real size. The two transformers take 48 GB of temporary disk;
# DIT_REAL_SIZE_PAIR names a folder that keeps them between runs.

load ../tools/helpers
load real-size

setup_file() {
    [ -d "$SHARED/data" ] || return 0
    export PAIR=${DIT_REAL_SIZE_PAIR:-$BATS_FILE_TMPDIR}
    [ -d "$PAIR/base" ] || "$TEST_BIN/make-random-model" --lists "$SHARED/data/models" --only transformer --output "$PAIR/base"
    [ -d "$PAIR/tuned" ] || "$TEST_BIN/make-tuned-transformer" "$PAIR/base" "$PAIR/tuned"
}

# in_2_gib ARGUMENT...: dit-lora on two threads. Its record goes to `record`.
in_2_gib() {
    command time -f '%M %e %U %S' -o usage dit-lora "$@" --threads 2 --json >record
    read -r peak_kib seconds user system <usage
    echo "# $1: $((peak_kib / 1024)) MiB, $seconds s, with $user + $system s of CPU time: $(<record)" >&3
    ((peak_kib <= 2 * 1024 * 1024))
}

@test "extract takes at most 2 GiB" {
    in_2_gib extract --model "$PAIR/base" --rank 64 "$PAIR/tuned" extracted.safetensors
    # By Marchenko and Pastur's law, the 64 largest of 3072 singular values of noise hold 4.0% of a layer that is
    # 6 times as long, and 7.7% of a square one. A random subspace holds 2.1%.
    jq -e '.layers == 504 and .rank == 64 and .kept > 0.04 and .kept < 0.077' record
}

@test "so do mix and resize" {
    in_2_gib mix extracted.safetensors:0.7 extracted.safetensors:-0.2 mixed.safetensors
    jq -e '.rank == 128 and .kept == 1' record
    in_2_gib resize --rank 64 --save-precision bf16 mixed.safetensors resized.safetensors
    jq -e '.rank == 64 and .kept > 0.99999' record
}

#!/usr/bin/env bats
# shellcheck disable=SC2154 # real_size_steps sets plan

load helpers

# OpenMP's own default is every core of the host, whatever a container's quota.
@test "weights are read on the threads asked for, and on at most 16" {
    local model=$BATS_TEST_TMPDIR/wide
    cp -r "$TINY_MODEL" "$model"
    rm "$model"/transformer/*.safetensors*
    jq '.num_attention_heads = 16' "$TINY_MODEL/transformer/config.json" >"$model/transformer/config.json"
    export DIT_SIM_ARITHMETIC=0 OMP_NUM_THREADS=24 OMP_DISPLAY_AFFINITY=true OMP_AFFINITY_FORMAT='team of %N'
    for threads in 3 20; do
        run -0 "$SIM_BIN/dit-train" --benchmark --model "$model" --resolution 64 --max-train-steps 1 \
            --threads "$threads"
        holds "$(grep -oP 'team of \K[0-9]+' <<<"$output" | sort -n | tail -n 1) == (threads < 16 ? threads : 16)"
    done
}

@test "FLUX.1-dev at 1024 px stays resident on an H100, within its plan" {
    real_size_steps 2
    jq -e '.streamed_bytes == 0 and .recomputed_flops == 0' <<<"$plan"
    # Each of the 11.9 billion weights goes up once, and only results come back.
    holds "$(counted uploaded_bytes) > 2 * 119 * 10**8 && $(counted uploaded_bytes) < 2 * 125 * 10**8"
    holds "$(counted downloaded_bytes) < 10**9"
}

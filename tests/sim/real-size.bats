#!/usr/bin/env bats
# shellcheck disable=SC2154,SC2030,SC2031 # real_size_steps sets plan, and bats stderr; each test exports its own

load ../plans/promises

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
    # Two steps, and a modulation window of under 200 launches.
    holds "$(counted elementwise_bytes) + $(counted adapter_bytes) <= 2 * 115 * 10**9"
    holds "$(counted op_launches) <= 2 * 2500 + 200"
}

@test "so does a LoKr, with every product on cuBLASLt" {
    real_size_steps 1 --use-lokr --lokr-factor 16 --lokr-full-matrix
}

# tests/slow/plans.bats does the same at full size.
@test "the device counts the launches and bytes that the plan says" {
    local model=$BATS_TEST_TMPDIR/narrow flags
    mkdir -p "$model/transformer"
    jq '.num_attention_heads = 4 | .attention_head_dim = 128 | .axes_dims_rope = [16, 56, 56]' \
        "$TINY_MODEL/transformer/config.json" >"$model/transformer/config.json"
    for flags in --lora-dropout=0 --lora-dropout=0.1 --matmul-precision=int8 --matmul-precision=fp8 \
        --base-model-precision=nf4 --gradient-accumulation-steps=4 --use-lokr; do
        runs_as_planned '.adapter_bytes > 0' --model "$model" --resolution 256 $flags
    done
}

@test "on an RTX 8000, FLUX.1-dev's large products and attention use tensor cores, and the rest 16-byte loads" {
    local ops=$BATS_TEST_TMPDIR/ops.jsonl
    DIT_SIM_GPU=rtx-8000 DIT_SIM_ARITHMETIC=0 DIT_SIM_OPS=$ops run -0 --separate-stderr "$SIM_BIN/dit-train" \
        --benchmark --model flux1-dev --resolution 1024 --max-train-steps 1
    [[ $stderr != *slower* ]]
    jq -se 'map(select(.op == "attention_backward")) | length == 57' "$ops"
    # A large op is one of 0.1 GFLOP or more, which includes the adapters' products.
    run -0 jq -c 'select(.flops >= 1e8 and (.tensor_cores | not))' "$ops"
    [ -z "$output" ]
    jq -se '(map(select(.tensor_cores).flops) | add) >= 163e12' "$ops"
    jq -se 'map(select(.flops == 0)) | (map(.scalar_bytes) | add) < (map(.bytes) | add) / 10000' "$ops"
}

@test "the plan takes no time from the simulated device's clock, and a longer one without cuDNN" {
    need_cudnn
    local plan=("$SIM_BIN/dit-train" --plan --json --quiet --model flux1-dev --resolution 1024) described
    export DIT_SIM_ARITHMETIC=0
    described=$("${plan[@]}" --gpu h100 | jq .seconds_per_step)
    DIT_SIM_REPORT=$COUNTS "${plan[@]}" | jq -e "(.calibrated | not) and .seconds_per_step == $described"
    holds "$(counted refusals) == 0 && $(counted op_flops) > 0"
    DIT_SIM_FAULT=no-cudnn "${plan[@]}" | jq -e ".seconds_per_step > 1.1 * $described"
}

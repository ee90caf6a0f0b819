#!/usr/bin/env bats
# --base-model-precision and --matmul-precision. tests/parity has the values, and tests/demo what 8-bit products learn.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training

BASES=(--base-model-precision={fp8,int8,nf4} --matmul-precision={int8,fp8})

plan() {
    dit-train --plan --json --cache none --model flux1-dev --resolution 1024 --gpu rtx-4090 "$@"
}

@test "each base resumes exactly, streams from a temporary file with no bit changed, and is a run of its own" {
    flags=(--train-batch-size 2 --learning-rate 1e-3 --rank 3)
    train "${flags[@]}" --max-train-steps 2 --output-dir whole
    for base in "${BASES[@]}" --matmul-precision={int8,fp8}" --use-dora" "--base-model-precision=nf4 --use-dora"; do
        read -ra own <<<"$base"
        name=${base//[ =]/}
        train "${flags[@]}" "${own[@]}" --max-train-steps 2 --output-dir "whole$name"
        train "${flags[@]}" "${own[@]}" --max-train-steps 1 --output-dir "parts$name"
        run -0 train "${flags[@]}" "${own[@]}" --max-train-steps 2 --output-dir "parts$name" --threads 2 \
            --recompute all --stream-weights all
        contains "$output" "stream from a temporary file"
        cmp {whole,parts}"$name/checkpoint-2/state.safetensors"
    done
    [ "$(for run in whole*; do jq -s '.[0].loss' "$run/metrics.jsonl"; done | sort -u | wc -l)" -ge 6 ]
}

@test "a run goes on with another base only when told to" {
    train --max-train-steps 1 --base-model-precision nf4
    leaves_alone output 2 '--base-model-precision was "nf4" and is now "auto"' train --max-train-steps 2
    run -0 train --max-train-steps 2 --base-model-precision auto --matmul-precision int8 --resume-from-checkpoint latest
    contains "$output" '--matmul-precision was "auto" and is now "int8"'
    train --config output/config.json --max-train-steps 3
}

@test "rounding is refused for trained weights, and 8-bit products with another base" {
    for base in "${BASES[@]}"; do
        refuses 2 "${base%=*} needs frozen weights" train --model-type full "$base"
    done
    for base in fp8 nf4; do
        refuses 2 "multiplies with int8 weights" train --matmul-precision int8 --base-model-precision $base
    done
    refuses 2 "multiplies with fp8 weights" train --matmul-precision fp8 --base-model-precision int8
    [ ! -e output ]
    train --matmul-precision int8 --base-model-precision int8 --plan
}

@test "a plan names the base, spends what it saves, and never rounds unasked" {
    plan --memory-budget 4G | jq -e '.base_precision == "bf16" and .matmul_precision == "bf16"'
    # The blocks have 8.6 billion weights: 2 bytes each, 1, or 4 bits and a 64th of a scale. 8-bit products
    # also save the margins that hold a LoRA's term.
    plain=$(plan --gpu h100 | jq .device_bytes)
    while read -r base name products saved_bytes; do
        plan --gpu h100 "$base" | jq -e ".base_precision == \"$name\" and .matmul_precision == \"$products\"
            and (($plain - .device_bytes) / 8.6e9 / $saved_bytes - 1 | fabs) < 0.05"
    done <<END
${BASES[0]} fp8 bf16 1
${BASES[1]} int8 bf16 1
${BASES[2]} nf4 bf16 1.4375
${BASES[3]} int8 int8 1.04
${BASES[4]} fp8 fp8 1.03
END
    plan --base-model-precision nf4 | jq -e '.streamed_bytes == 0 and .recomputed_flops == 0'
    # What streams is converted once, and waits on the host.
    plan --base-model-precision nf4 --memory-budget 6G | jq -e '.streamed_bytes < 1e10 and .host_bytes > 4e9'
}

@test "fp8 products are planned as faster on Hopper, and any other device is told what to use" {
    run -0 --separate-stderr plan --gpu h100 --matmul-precision fp8
    [[ $stderr != *warning* ]]
    jq -e ".seconds_per_step < 0.9 * $(plan --gpu h100 | jq .seconds_per_step)" <<<"$output"
    while read -r card advice; do
        run -0 --separate-stderr plan --gpu "$card" --matmul-precision fp8
        jq -e '.base_precision == "fp8" and .matmul_precision == "bf16"' <<<"$output"
        [ "$(grep -c "needs a Hopper card.*$advice" <<<"$stderr")" = 1 ]
    done <<END
rtx-4090 use --matmul-precision int8
b200 leave the flag out
END
    run -0 train --plan --matmul-precision fp8
    contains "$output" "only emulates its rounding; for speed, use --matmul-precision int8"
}

@test "converting stays within --memory-budget" {
    ! is_sanitized || skip "the sanitizers have memory of their own"
    mkdir -p wide/transformer
    jq '.num_attention_heads = 6' "$MODEL/transformer/config.json" >wide/transformer/config.json
    for base in "${BASES[@]:2:2}"; do
        common=(--model wide --resolution 64 --max-sequence-length 8 --max-train-steps 1 --json --threads 2 "$base")
        # A plan that does not fit reports the least that would. The process's own size varies a little.
        budget=$({ train "${common[@]}" --plan --memory-budget 1M || true; } | jq '.device_bytes + 2e6')
        train "${common[@]}" --memory-budget "$budget" --plan | jq -e '.streamed_bytes > 0'
        train "${common[@]}" --memory-budget "$budget" --benchmark | jq -e ".peak_bytes <= $budget and .loss > 0"
    done
}

@test "an fp8 file stays fp8 under an adapter, and is widened for a full fine-tune" {
    file=(--cache none --model "$ROOT/tests/data/forms/sd3_fp8_scaled.safetensors" --resolution 64 --json)
    train "${file[@]}" --plan | jq -e '.base_precision == "fp8"'
    train "${file[@]}" --plan --stream-weights all | jq -e '.streamed_bytes > 0' # from the file, with no copy
    [ "$(train "${file[@]}" --plan --stream-weights all | jq .disk_bytes)" = "$(train "${file[@]}" --plan | jq .disk_bytes)" ]
    train "${file[@]}" --plan --base-model-precision nf4 | jq -e '.base_precision == "nf4"'
    train "${file[@]}" --plan --model-type full | jq -e '.base_precision == "bf16"'
    widened=$(train "${file[@]}" --benchmark --max-train-steps 1 | jq -e '.loss | select(. > 0)')
    train "${file[@]}" --benchmark --max-train-steps 1 --matmul-precision fp8 --stream-weights all |
        jq -e ".loss != $widened and (.loss / $widened - 1 | fabs) < 0.02"
}

draw() {
    dit-validate --device cpu --threads 1 --quiet --validation-num-inference-steps 2 --validation-resolution 32 "$@"
}

@test "dit-validate draws once for each base" {
    lora=("$LORAS/dev-rank4.safetensors" --validation-prompt "a red circle")
    for base in --base-model-precision=auto "${BASES[@]}"; do
        draw "${lora[@]}" "$base"
        [ -z "$(draw "${lora[@]}" "$base")" ]
    done >pictures
    [ "$(xargs sha256sum <pictures | cut -c-64 | sort -u | wc -l)" = 6 ]
    refuses 2 "multiplies with int8 weights" draw "${lora[@]}" --base-model-precision nf4 --matmul-precision int8
    dit-validate --plan --json --cache none --model flux1-dev --resolution 1024 --gpu rtx-4090 --memory-budget 8G \
        --base-model-precision nf4 | jq -e '.base_precision == "nf4" and .streamed_bytes == 0'
}

@test "a full fine-tune of an fp8 file is drawn with its own weights, not rounded to fp8" {
    sd3=(--cache sd3 --device cpu --quiet)
    bucket --cache sd3
    dit-vae-encode "${sd3[@]}" --model "$ROOT/tests/data/random-sd3"
    dit-text-encode "${sd3[@]}" --validation-prompt "a red circle"
    fp8=(--model "$ROOT/tests/data/forms/sd3_fp8_scaled.safetensors" --vae "$ROOT/tests/data/random-sd3")
    run -0 dit-validate --cache sd3 --device cpu --validation-num-inference-steps 1 "${fp8[@]}" "$LORAS/sd3-rank4.safetensors"
    contains "$output" "fp8 base"
    train --cache sd3 "${fp8[@]::2}" --model-type full --max-train-steps 1
    dit-validate "${sd3[@]}" "${fp8[@]}" output --plan --json | jq -e '.base_precision != "fp8"'
    draw --cache sd3 "${fp8[@]}" output --dump from-fp8
    draw --cache sd3 output --dump from-folder
    cmp from-fp8 from-folder
}

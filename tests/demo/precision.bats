#!/usr/bin/env bats
# What rounded bases and 8-bit products do to the demo's gradient and to its training. It prints the figures of
# docs/reference/precision.md.

load ../tools/helpers

PATH=$DIT_BIN:$PATH
MODEL=$ROOT/tests/data/tiny-flux
RESULT=pytorch_lora_weights.safetensors

train() {
    dit-train --device cpu --threads 1 --quiet --train-batch-size 4 --lora-rank 8 --learning-rate 3e-3 "$@" >/dev/null
}

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    dit-bucket "$ROOT/tests/demo/smiley" --resolution 64
    dit-vae-encode --model "$MODEL" --device cpu
    dit-text-encode --max-sequence-length 16 --device cpu
    mkdir -p outliers/transformer
    cp "$MODEL/transformer/config.json" outliers/transformer
    "$TEST_BIN/add-outliers" {"$MODEL",outliers}/transformer/diffusion_pytorch_model.safetensors
}

setup() {
    cd "$BATS_FILE_TMPDIR" || return
}

# errors_are CONDITION TRAIN_FLAG...: of that step against the one in the file `exact`.
errors_are() {
    train "${@:2}" --dump-step rounded
    "$TEST_BIN/step-error" exact rounded >errors
    echo "# ${*: -2}${DIT_CPU:+, DIT_CPU=$DIT_CPU}: $(<errors)" >&3
    jq -e "$1" errors
}

@test "each base's gradient is near the 16-bit one" {
    train --max-train-steps 20 --output-dir early
    step=(--init-lora "early/$RESULT")
    train "${step[@]}" --dump-step exact
    errors_are '.cosine >= 0.98' "${step[@]}" --base-model-precision fp8
    errors_are '.cosine >= 0.99' "${step[@]}" --base-model-precision int8
    errors_are '.cosine >= 0.85' "${step[@]}" --base-model-precision nf4
    errors_are '.cosine >= 0.97' "${step[@]}" --matmul-precision fp8
    # Over seeds and processors, the joined cosine stays above 0.998 and the worst tensor's falls to 0.975.
    # Sums that saturate give a joined cosine of 0.995.
    for level in auto avx2; do
        DIT_CPU=$level errors_are '.cosine >= 0.997 and .least_cosine >= 0.95' "${step[@]}" --matmul-precision int8
    done
}

@test "8-bit products keep the gradient's direction where outlier channels ruin a plain int8 base" {
    train --mixed-precision no --dump-step exact
    errors_are '.prediction_error < 1e-4' --mixed-precision no --model outliers
    train --model outliers --max-train-steps 20 --learning-rate 1e-4 --output-dir early-outliers
    step=(--model outliers --init-lora "early-outliers/$RESULT")
    train "${step[@]}" --dump-step exact
    errors_are '.cosine >= 0.98' "${step[@]}" --base-model-precision fp8
    errors_are '.cosine >= 0.97' "${step[@]}" --matmul-precision fp8
    errors_are '.cosine < 0.99' "${step[@]}" --base-model-precision int8
    errors_are '.cosine < 0.99' "${step[@]}" --base-model-precision nf4
    for level in auto avx2; do
        DIT_CPU=$level errors_are '.cosine >= 0.997 and .least_cosine >= 0.9' "${step[@]}" --matmul-precision int8
    done
}

@test "with int8 or fp8 products, the demo reaches 95% of bf16's fall in loss" {
    for products in auto int8 fp8; do
        train --max-train-steps 300 --checkpointing-steps 300 --lr-scheduler cosine --lr-warmup-steps 10 \
            --matmul-precision $products --output-dir $products
        jq -s 'map(.loss) | {first: (.[:20] | add / 20), last: (.[-20:] | add / 20)}' $products/metrics.jsonl
    done | jq -sc . >losses
    echo "# bf16, int8, fp8: $(<losses)" >&3
    # Both from bf16's start, so that a worse start counts for nothing.
    jq -e '.[0] as $bf16 | length == 3 and $bf16.last < $bf16.first / 2
        and all($bf16.first - .last >= 0.95 * ($bf16.first - $bf16.last))' losses
}

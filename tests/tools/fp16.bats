#!/usr/bin/env bats
# --mixed-precision fp16 and its loss scale. tests/parity/run.sh compares the arithmetic with PyTorch's.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training

# first_value FILE TENSOR, of fp32.
first_value() {
    local header offset
    header=$((8 + $(od -An -N8 -tu8 "$1")))
    offset=$(head -c $header "$1" | tail -c +9 | jq -e --arg name "$2" '.[$name].data_offsets[0]')
    od -An -N4 -tf4 -j $((header + offset)) "$1" | jq .
}

loss_scale() {
    first_value "$1/state.safetensors" loss_scale
}

# With HEAVY, the gradients of two of the samples overflow the first scale.
HEAVY=(--prior-loss-weight 1000)
add_regularisation() {
    dit-bucket "$ROOT"/tests/data/images/{square,wide} --reg-data-dir "$ROOT/tests/data/images/tall" --resolution 64 \
        --bucket-reso-steps 16 --minimum-image-size 16 --quiet >/dev/null
}

@test "with each optimizer, a run follows the one in fp32" {
    for optimizer in adamw adamw_bf16 adamw8bit adafactor prodigy; do
        for precision in no fp16; do
            train --optimizer $optimizer --mixed-precision $precision --output-dir $optimizer-$precision --rank 32 \
                --max-train-steps 3 --gradient-accumulation-steps 2 --micro-batch-size 1 --max-grad-norm 0.1
        done
        follows $optimizer-{no,fp16}
    done
    [ "$(tensor_types "adamw-fp16/$RESULT")" = BF16 ]
}

@test "a step that overflows the scale is tried again in silence, and a resume keeps the scale" {
    add_regularisation
    # The second could update each layer as its gradient is ready, were it not for the scale.
    for method in --use-ema "--model-type full --optimizer adafactor --max-grad-norm 0 --checkpoints-total-limit 9"; do
        read -ra flags <<<"$method ${HEAVY[*]} --checkpointing-steps 4"
        train "${flags[@]}" --max-train-steps 8 --mixed-precision no --output-dir exact
        run -0 --separate-stderr train "${flags[@]}" --max-train-steps 8 --mixed-precision fp16 --output-dir whole
        [ -z "$stderr" ]
        follows exact whole
        # The first is 2^17, for the 1,024 values of a 64 px latent.
        (($(loss_scale whole/checkpoint-4) < 2 ** 17))
        train "${flags[@]}" --max-train-steps 4 --mixed-precision fp16
        train "${flags[@]}" --max-train-steps 8 --mixed-precision fp16
        [ "$(tree_hash whole/checkpoint-8)" = "$(tree_hash output/checkpoint-8)" ]
        rm -r exact whole output
    done
}

@test "a dump has the true gradient, though its first try overflows" {
    add_regularisation
    for precision in no fp16; do
        train "${HEAVY[@]}" --seed 3 --mixed-precision $precision --init-lora "$LORAS/dev-rank4.safetensors" --dump-step $precision
    done
    name=grad.transformer.transformer_blocks.0.attn.to_v.lora_B.weight
    jq -en "$(first_value fp16 $name) / $(first_value no $name) | . > 0.99 and . < 1.01"
    train "${HEAVY[@]}" --seed 3 --mixed-precision fp16 --max-train-steps 1
    (($(loss_scale output/checkpoint-1) < 2 ** 17))
}

@test "a loss that is not finite leaves the scale alone, and twenty end the run, even across a resume" {
    diverging=(train --mixed-precision fp16 --rank 2 --learning-rate 1e6 --force --checkpointing-steps 10)
    refuses 1 "20 steps in a row" "${diverging[@]}"
    contains "${stderr_lines[-1]}" "--mixed-precision no"
    contains "$stderr" "step 2 is skipped"
    [ "$(loss_scale output/checkpoint-20)" = $((2 ** 17)) ]
    refuses 1 "20 steps in a row" "${diverging[@]}"
    [ "$(tail -n 1 output/metrics.jsonl | jq .step)" = 21 ]
}

@test "a run changes to and from fp16 only with latest" {
    train --max-train-steps 3 --output-dir whole
    train --max-train-steps 1
    leaves_alone output 2 '--mixed-precision was "bf16" and is now "fp16"' train --max-train-steps 2 --mixed-precision fp16
    train --max-train-steps 2 --mixed-precision fp16 --resume-from-checkpoint latest
    train --max-train-steps 3 --resume-from-checkpoint latest
    follows whole output
}

@test "the encoders compute in fp32, and keep a cache of bf16" {
    for tool in dit-vae-encode dit-text-encode; do
        $tool --device cpu --mixed-precision fp16 --plan --json | jq -e '.precision == "fp32"'
        $tool --device cpu --mixed-precision fp16 --quiet --json | jq -e '.encoded == 0'
    done
}

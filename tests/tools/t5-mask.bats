#!/usr/bin/env bats
# What a cache remembers of --apply-t5-attn-mask. tests/parity/ checks its values.
# shellcheck disable=SC2154 # bats sets stderr

load helpers

setup() {
    DATA=$ROOT/tests/data
    cd "$BATS_TEST_TMPDIR" || return
    "$DIT_BIN/dit-bucket" "$DATA/images/square" --resolution 32 --bucket-reso-steps 16 --minimum-image-size 16 \
        --validation-split 1 --quiet
}

EXACT=(--device cpu --mixed-precision no)

encode() {
    run -0 --separate-stderr "$DIT_BIN/dit-text-encode" "${EXACT[@]}" --json "$@"
}

# encoded COUNT MASKED: by the last call, and what the cache then says.
encoded() {
    [ "$(jq .encoded <<<"$output")" = "$1" ]
    [ "$("$DIT_BIN/dit-cache" stat --json --quiet | jq '.text_masked // false')" = "$2" ]
}

held_out_loss() {
    rm -rf output
    "$DIT_BIN/dit-validate" "$DATA/loras/dev-rank4.safetensors" "${EXACT[@]}" --quiet >/dev/null
    tail -n 1 output/validation/loss.jsonl | jq .loss
}

@test "masked and unmasked texts have records of their own, and the cache keeps the choice within a family" {
    encode --model "$DATA/random-dev" --max-sequence-length 48
    encoded 4 false
    encode --apply-t5-attn-mask
    encoded 4 true
    encode --validation-prompt new
    encoded 1 true
    encode --apply-t5-attn-mask=false
    encoded 1 false
    encode --apply-t5-attn-mask
    encoded 0 true
    "$DIT_BIN/dit-cache" verify --quiet

    before=$(tree_hash cache)
    refuses 2 'is for FLUX.1 or SD3, and FLUX.2 klein has no T5' \
        "$DIT_BIN/dit-text-encode" --model "$DATA/random-klein" --apply-t5-attn-mask
    [ "$(tree_hash cache)" = "$before" ]
    encode --model "$DATA/random-sd35-medium" --max-sequence-length 8
    contains "$stderr" '--apply-t5-attn-mask was for another family, and is dropped'
    encoded 5 false
    encode --model "$DATA/random-sd3" --apply-t5-attn-mask
    contains "$stderr" '--apply-t5-attn-mask has no effect without T5'
    encoded 5 false
}

@test "with the mask, FLUX.1's held-out loss does not depend on the padding's length" {
    "$DIT_BIN/dit-vae-encode" --model "$DATA/random-dev" "${EXACT[@]}" --quiet
    for mask in false true; do
        for length in 48 96; do
            encode --max-sequence-length $length --apply-t5-attn-mask=$mask
            held_out_loss
        done
    done >losses
    jq -se '(.[0] - .[1] | fabs) > 1e-4 and (.[1] - .[2] | fabs) > 1e-4 and (.[2] - .[3] | fabs) < 1e-6' losses
}

@test "a run follows the cache: a new prompt is masked too, and a resume warns of another choice" {
    "$DIT_BIN/dit-vae-encode" --model "$DATA/random-dev" "${EXACT[@]}" --quiet
    encode --max-sequence-length 16 --apply-t5-attn-mask
    train=("$DIT_BIN/dit-train" "${EXACT[@]}" --train-batch-size 2 --caption-dropout-probability 0.5 --checkpointing-steps 2)
    "${train[@]}" --max-train-steps 2 --quiet
    "$DIT_BIN/dit-validate" "${EXACT[@]}" --validation-prompt new --validation-num-inference-steps 1 --quiet
    encode --validation-prompt new
    encoded 0 true
    encode --apply-t5-attn-mask=false
    run -0 --separate-stderr "${train[@]}" --max-train-steps 4 --resume-from-checkpoint latest
    contains "$stderr" 'the text encoders changed'
}

@test "the trainer says when a shared config's mask is not the cache's" {
    "$DIT_BIN/dit-vae-encode" "${EXACT[@]}" --model "$DATA/random-dev" --quiet
    encode --max-sequence-length 48
    echo 'apply_t5_attn_mask = true' >run.toml
    train=("$DIT_BIN/dit-train" "${EXACT[@]}" --config run.toml --dump-step dump)
    run -0 --separate-stderr "${train[@]}"
    contains "$stderr" "are not masked"
    encode --config run.toml
    run -0 --separate-stderr "${train[@]}"
    [[ $stderr != *masked* ]]
}

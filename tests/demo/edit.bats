#!/usr/bin/env bats
# The tiny FLUX, taken as a Kontext, learns "make the background blue" from pairs, and edits 8 pictures that it has
# not seen. The caption names neither the shape, its colour nor its place, so those can only come from the reference.

load ../tools/helpers

PATH=$DIT_BIN:$PATH

setup_file() {
    local cpu=(--device cpu --threads 1 --quiet)
    cd "$BATS_FILE_TMPDIR" || return
    "$TEST_BIN/draw-pairs" . 600
    dit-bucket after --reference-dir before --resolution 64 --instance-prompt "make the background blue" \
        --validation-split 8 --json --quiet | jq -c 'select(.held_out)' >held-out.jsonl
    dit-vae-encode --model "$ROOT/tests/data/tiny-flux" --model-variant flux1-kontext "${cpu[@]}"
    dit-text-encode --max-sequence-length 16 "${cpu[@]}"
    dit-train "${cpu[@]}" --model-type full --max-train-steps 3000 --checkpointing-steps 3000 --train-batch-size 4 \
        --learning-rate 2e-3 --lr-scheduler cosine --lr-warmup-steps 20 --timestep-sampling shift --discrete-flow-shift 3
    dit-validate "${cpu[@]}" --validation-num-inference-steps 8 --validation-guidance 1 --json >drawn.jsonl
}

# distance STEP ID FILE: from that pair's picture, in levels of 255.
distance() {
    "$TEST_BIN/picture-distance" "$(jq -r "select(.step == $1 and .pair == \"$2\").path" drawn.jsonl)" "$3"
}

@test "each unseen picture gets a blue background and keeps its own shape, which the base model does not manage" {
    cd "$BATS_FILE_TMPDIR"
    mapfile -t pairs < <(jq -r '"\(.id) \(.path)"' held-out.jsonl)
    [ "${#pairs[@]}" = 8 ]
    for pair in "${pairs[@]}"; do
        read -r id target <<<"$pair"
        own=$(distance 3000 "$id" "$target") base=$(distance 0 "$id" "$target")
        echo "$target: $own levels from its target, and $base before training"
        ((own <= 10 && base >= 30))
        for other in "${pairs[@]}"; do
            [ "$other" = "$pair" ] || (($(distance 3000 "$id" "${other#* }") >= own + 6))
        done
    done
}

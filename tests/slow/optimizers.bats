#!/usr/bin/env bats
# On the demo's model, pictures and recipe, every optimizer reaches 90% of fp32 AdamW's fall in loss.

PATH=$DIT_BIN:$PATH

setup_file() {
    local root=$PWD
    cd "$BATS_FILE_TMPDIR" || return
    dit-bucket "$root/tests/demo/smiley" --resolution 64 --quiet >/dev/null
    dit-vae-encode --model "$root/tests/data/tiny-flux" --device cpu --quiet >/dev/null
    dit-text-encode --max-sequence-length 16 --device cpu --quiet >/dev/null
    # All runs see the same samples and noise, so this is the loss that each one's last steps fall from.
    final_loss untrained --mixed-precision no --learning-rate 0 --lora-rank 1 >untrained-loss
}

setup() {
    cd "$BATS_FILE_TMPDIR" || return
}

# final_loss FOLDER FLAG...: the mean over the last 50 steps.
final_loss() {
    dit-train --device cpu --quiet --max-train-steps 300 --checkpointing-steps 300 --train-batch-size 4 \
        --lr-scheduler cosine --lr-warmup-steps 10 --output-dir "$@" >/dev/null &&
        jq --slurp 'map(.loss)[-50:] | add / length' "$1/metrics.jsonl"
}

# each_keeps_up METHOD RATE FLAG...
each_keeps_up() {
    local before exact loss optimizer rate share behind=0
    before=$(<untrained-loss)
    exact=$(final_loss "$1-fp32" --mixed-precision no --learning-rate "$2" "${@:3}")
    printf '# %s: fp32 adamw takes the loss from %.4f to %.4f\n' "$1" "$before" "$exact" >&3
    jq -ne "$exact < $before / 2"
    for optimizer in adamw adamw_bf16 adamw8bit adafactor prodigy; do
        [ $optimizer = prodigy ] && rate=1 || rate=$2
        loss=$(final_loss "$1-$optimizer" --mixed-precision bf16 --optimizer $optimizer --learning-rate "$rate" "${@:3}")
        share=$(jq -n "100 * ($before - $loss) / ($before - $exact)")
        printf '# %s: %s reaches %.1f%% of that fall\n' "$1" $optimizer "$share" >&3
        jq -ne "$share >= 90" || behind=1
    done
    [ $behind = 0 ]
}

@test "every optimizer trains a LoRA" {
    each_keeps_up lora 3e-3 --lora-rank 8
}

@test "every optimizer fine-tunes all weights" {
    each_keeps_up full 5e-4 --model-type full
}

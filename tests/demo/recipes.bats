#!/usr/bin/env bats
# The demo as a LoKr, and with the base model's other pictures preserved. It prints the figures of
# docs/reference/training.md.

load ../tools/helpers

PATH=$DIT_BIN:$PATH
CPU=(--device cpu --threads 1 --quiet)
CONCEPT="a smiley on a purple background"
# Training has none of these prompts.
CIRCLES=("a red circle on a purple background" "a red circle on a green background" "a blue circle on a white background"
    "a green circle on a black background" "a white circle on a red background")
SHAPES=("a green square on a purple background" "a white cross on a black background" "a blue ring on a orange background"
    "a yellow triangle on a red background" "a orange diamond on a green background")

# prepare NAME BUCKET_FLAG...
prepare() {
    dit-bucket "$ROOT/tests/demo/smiley" --cache "$1.cache" --resolution 64 --quiet "${@:2}" >/dev/null
    dit-vae-encode --cache "$1.cache" --model "$ROOT/tests/data/tiny-flux" "${CPU[@]}" >/dev/null
    dit-text-encode --cache "$1.cache" --max-sequence-length 16 --validation-prompts prompts.txt "${CPU[@]}" >/dev/null
}

# learns NAME TRAIN_FLAG...: as tests/demo/check.sh asks.
learns() {
    mkdir "$1"
    dit-train --cache "$1.cache" --output-dir "$1/output" "${CPU[@]}" --max-train-steps 300 --checkpointing-steps 1000 \
        --train-batch-size 4 --lora-rank 8 --learning-rate 3e-3 --lr-scheduler cosine --lr-warmup-steps 10 "${@:2}" >/dev/null
    dit-validate --cache "$1.cache" "$1/output" "${CPU[@]}" --json >"$1/drawn.jsonl"
    cp "$(picture "$1" before "$CONCEPT")" "$1/before.png"
    cp "$(picture "$1" after "$CONCEPT")" "$1/after.png"
    (cd "$ROOT" && tests/demo/check.sh "$OLDPWD/$1" "$TEST_BIN/picture-distance")
}

# picture NAME before|after PROMPT
picture() {
    jq -r --arg when "$2" --arg prompt "$3" 'select(.prompt == $prompt and (.step == 0) == ($when == "before")).path' "$1/drawn.jsonl"
}

# change NAME PROMPT...: summed over their pictures, in levels of 255.
change() {
    local prompt sum=0
    for prompt in "${@:2}"; do
        sum=$((sum + $("$TEST_BIN/picture-distance" "$(picture "$1" before "$prompt")" "$(picture "$1" after "$prompt")")))
    done
    echo "$sum"
}

# changes_half_as_much NAME PROMPT...
changes_half_as_much() {
    local with without
    with=$(change "$@") without=$(change plain "${@:2}")
    echo "# $1: $with levels, against $without" >&3
    ((2 * with <= without))
}

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    printf '%s\n' "$CONCEPT" "${CIRCLES[@]}" "${SHAPES[@]}" >prompts.txt
    prepare plain
    learns plain
}

setup() {
    cd "$BATS_FILE_TMPDIR" || return
}

@test "a LoKr learns the concept" {
    prepare lokr
    learns lokr --use-lokr --lokr-factor 4 --lokr-full-matrix
}

@test "with --preserve-class, the class's pictures change at most half as much" {
    prepare class --trigger-word smiley --preserve-class circle
    learns class --max-train-steps 600 --prior-loss-weight 4
    changes_half_as_much class "${CIRCLES[@]}"
}

@test "with varied regularisation images and --reg-target base, so do those of other shapes" {
    colours=(red green blue yellow purple orange white black) shapes=(circle square triangle cross ring diamond)
    for i in {0..23}; do
        echo "a ${colours[i % 8]} ${shapes[(i + i / 8) % 6]} on a ${colours[(i + 3 + i / 8) % 8]} background"
    done | grep -vFxf prompts.txt >varied.txt
    mkdir varied
    dit-text-encode --cache plain.cache --validation-prompts varied.txt "${CPU[@]}" >/dev/null
    dit-validate --cache plain.cache plain/output/pytorch_lora_weights.safetensors --lora-scale 0 --output-dir base \
        "${CPU[@]}" --json | jq -r '"\(.path) \(.prompt)"' | grep -Ff varied.txt | while read -r path prompt; do
        cp "$path" "varied/$prompt.png"
        echo "$prompt" >"varied/$prompt.txt"
    done
    prepare shapes --reg-data-dir varied
    learns shapes --max-train-steps 600 --reg-target base
    changes_half_as_much shapes "${SHAPES[@]}"
}

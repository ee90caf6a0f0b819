# What the tests of the families with a language model share. Each starts in a folder of its own, with a cache for each
# of the same photos: two areas of bucket, and captions of 10 to 150 tokens, so three of Z-Image's text sizes.
# shellcheck disable=SC2154,SC2034 # bats sets the variables, and the tests use ours

# shellcheck source=training.bash
source "${BASH_SOURCE[0]%/*}/training.bash"

FAMILIES=(klein z-image krea2 flux3 qwen-image-2.1)
TEXT_LIMIT=160

# words COUNT: a caption with a token for each word.
words() {
    local all=(a red circle on the blue square) i
    for ((i = 0; i < $1; i++)); do echo "${all[i % 7]}"; done | xargs
}

# encode CACHE MODEL FLAG...
encode() {
    local flags=(--cache "$1" --model "$ROOT/tests/data/random-$2" --device cpu --threads 1 --quiet)
    dit-vae-encode "${flags[@]}" >/dev/null
    dit-text-encode "${flags[@]}" --max-sequence-length $TEXT_LIMIT "${@:3}" >/dev/null
}

# list CACHE FLAG...
list() {
    local step=16
    [ "$1" != qwen-image-2.1 ] || step=32
    dit-bucket --cache "$@" --resolution 64 --bucket-reso-steps $step --minimum-image-size 16 --quiet >/dev/null
}

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    cp -r "$ROOT/tests/data/images" photos
    words 80 >photos/square/square-1.txt
    # Each line is a caption. The longest of all is not in the largest bucket.
    { words 3 && words 140; } >photos/tall/tall-1.txt
    for family in "${FAMILIES[@]}"; do
        list "$family" photos --enable-wildcard
        encode "$family" "$family"
    done
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    for folder in photos "${FAMILIES[@]}"; do
        cp -r "$BATS_FILE_TMPDIR/$folder" .
    done
}

# keeps_its_bits FAMILY STEPS FLAG...: a run that is resumed halfway, with every weight streamed and every block
# recomputed, ends in the same state as one with room for everything. That one is left in `whole`.
keeps_its_bits() {
    local steps=$2 flags=(--cache "$1" --learning-rate 1e-3 --caption-dropout-probability 0.2 "${@:3}")
    echo "${flags[*]}"
    rm -rf whole parts
    train "${flags[@]}" --output-dir whole --max-train-steps "$steps" --recompute none
    train "${flags[@]}" --output-dir parts --max-train-steps $((steps / 2))
    train "${flags[@]}" --output-dir parts --max-train-steps "$steps" --recompute all --stream-weights all
    cmp {whole,parts}/checkpoint-"$steps"/state.safetensors
    jq -se 'all(.loss > 0 and .grad_norm > 0)' whole/metrics.jsonl
}

differs_by_at_most() {
    "$TEST_BIN/tensor-difference" "$@"
}

# same_step DUMP DUMP: they differ by rounding only.
same_step() {
    for tensors in loss prediction grad.; do
        differs_by_at_most 1e-4 $tensors "$@"
    done
}

# same_losses FOLDER FOLDER: so do the losses and gradient norms of two runs.
same_losses() {
    jq -en --slurpfile a "$1/metrics.jsonl" --slurpfile b "$2/metrics.jsonl" '[$a, $b] | transpose | length > 0 and all(
        .[0].samples == .[1].samples and
        ([.[1].loss / .[0].loss, .[1].grad_norm / .[0].grad_norm] | all(. - 1 | fabs < 1e-4)))'
}

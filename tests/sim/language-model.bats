#!/usr/bin/env bats
# A language model's huge activations, on cards with and without bf16.

load helpers
load ../tools/encoders

# stores_a_huge_state FAMILY EMBEDDING_TABLE
stores_a_huge_state() {
    rm -r model photos/{tall,wide} photos/square/square-[12].*
    cp -rL "$ROOT/tests/data/random-$1" model
    # The first feature of "!" becomes 131,072.
    overwrite model/text_encoder/model.safetensors "$2" '\x00\x48'
    echo 'a red circle!' >photos/square/square-0.txt
    bucket
    for card in a40 rtx-8000; do
        cp -r cache $card
        DIT_SIM_GPU=$card DIT_SIM_REPORT=$COUNTS "$SIM_BIN/dit-text-encode" --model model --cache $card --device cuda
        holds "$(counted refusals) == 0"
        dit-cache export $card.export --cache $card
        od -An -v -tx2 $card.export/* | grep -qw 4800
    done
}

@test "a state past fp16's range is stored on any card" {
    stores_a_huge_state z-image embed_tokens.weight
}

@test "so is Qwen3-VL's, after the rows that are dropped" {
    stores_a_huge_state qwen-image-2.1 model.language_model.embed_tokens.weight
}

#!/usr/bin/env bats
# A language model's huge activations, on cards with and without bf16.

load helpers
load ../tools/encoders

@test "a state past fp16's range is stored on any card" {
    rm -r model photos/{tall,wide} photos/square/square-[12].*
    cp -rL "$ROOT/tests/data/random-z-image" model
    # The first feature of "!" becomes 131,072.
    overwrite model/text_encoder/model.safetensors embed_tokens.weight '\x00\x48'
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

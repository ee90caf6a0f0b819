#!/usr/bin/env bats
# Every tool on the published configs, tokenizers, tensor names and shapes, in sparse files. A tool checks the
# weights against its graphs before it plans, so to be refused for its budget it must have found them all.

load helpers

PATH=$DIT_BIN:$PATH

make_model() {
    "$TEST_BIN/make-random-model" --sparse --lists "$SHARED/data/models" --variant "$1" --output "$2"
}

# The last two tools need a complete cache, which the first layers of the CLIPs give quickly.
setup_file() {
    [ -d "$SHARED/data" ] || return 0
    cd "$BATS_FILE_TMPDIR" || return
    make_model sd3-medium short
    sed -i '/num_hidden_layers/s/[0-9]\+/1/' short/text_encoder{,_2}/config.json
    mkdir photos
    cp "$ROOT"/tests/data/images/square/square-0.* photos
    dit-bucket photos --resolution 32 --bucket-reso-steps 16 --minimum-image-size 16
    cp -r cache empty
    dit-vae-encode --model short --device cpu --threads 1
    dit-text-encode --t5xxl none --device cpu --threads 1 --validation-prompt ""
}

setup() {
    need_shared
    cd "$BATS_FILE_TMPDIR" || return
}

SMALL=(--device cpu --memory-budget 1M)

finds_its_weights() {
    refuses 1 --memory-budget "$@" "${SMALL[@]}"
}

loads_in_every_tool() {
    make_model "$1" "./$1"
    finds_its_weights dit-vae-encode --cache empty --model "./$1"
    finds_its_weights dit-text-encode --cache empty --model "./$1"

    rm -r short/transformer
    mv "$1/transformer" short
    finds_its_weights dit-train --max-train-steps 1
    finds_its_weights dit-validate short
    # The disk is checked between the weights and the budget.
    run -1 dit-train --model-type full "${SMALL[@]}"
    [[ ${lines[-1]} =~ --memory-budget|"this run writes" ]]

    sed -i '/pos_embed_max_size/s/[0-9]\+/64/' short/transformer/config.json
    refuses 1 pos_embed.pos_embed dit-train "${SMALL[@]}"
    refuses 1 pos_embed.pos_embed dit-validate short "${SMALL[@]}"
}

@test "SD3 Medium" {
    loads_in_every_tool sd3-medium
}

@test "SD3.5 Medium" {
    loads_in_every_tool sd35-medium
}

@test "SD3.5 Large" {
    loads_in_every_tool sd35-large
}

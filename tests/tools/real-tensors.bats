#!/usr/bin/env bats
# The tools on the published configs, tokenizers, tensor names and shapes, in sparse files. A tool checks the
# weights against its graphs before it plans, so to be refused for its budget it must have found them all.
#
# Hashing gigabytes of holes is slow. So the text encoders are checked by a plan, which reads no weights, and
# dit-validate, which shares the trainer's graph, gets only the real VAE.
# shellcheck disable=SC2154 # bats sets the variables

load helpers
load training
load tensor-files

LISTS=$SHARED/data/models
SMALL=(--device cpu --memory-budget 1M)
QUICK=(--device cpu --threads 1 --quiet)

make_model() {
    "$TEST_BIN/make-random-model" --sparse --lists "$LISTS" --variant "$1" --output model
}

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    mkdir photos
    cp "$ROOT"/tests/data/images/square/square-0.* photos
    dit-bucket photos --resolution 32 --bucket-reso-steps 16 --minimum-image-size 16 --quiet
}

setup() {
    need_shared
    cd "$BATS_TEST_TMPDIR" || return
    cp -r "$BATS_FILE_TMPDIR/cache" .
}

# thinned FOLDER SED_SCRIPT OUT: a sparse file of a list's tensors, with other sizes.
thinned() {
    tail -n +2 "$LISTS/$1/tensors.tsv" | sed -E "$2" | jq -Rnc 'reduce (inputs | split("\t")) as [$name, $type, $sizes]
        ({end: 0}; ($sizes | split(",") | map(tonumber)) as $shape | (.end + reduce $shape[] as $n (2; . * $n)) as $next
        | .header[$name] = {dtype: "BF16", shape: $shape, data_offsets: [.end, $next]} | .end = $next) | .header' |
        put_header "$3"
    truncate -s "+$(header "$3" | jq '[.[].data_offsets[1]] | max')" "$3"
}

finds_its_weights() {
    refuses 1 --memory-budget "$@" "${SMALL[@]}"
}

encoders_load() {
    finds_its_weights dit-vae-encode --model model
    finds_its_weights dit-text-encode --model model --plan
}

# The trainer needs a complete cache, for which the caller has thinned the text encoders.
transformer_loads() { # TEXT_FLAG...
    dit-vae-encode --model model "${QUICK[@]}"
    dit-text-encode "${QUICK[@]}" --max-sequence-length 32 "$@"
    finds_its_weights dit-train --max-train-steps 1
    # The disk is checked between the weights and the budget.
    run -1 dit-train --model-type full "${SMALL[@]}"
    [[ ${lines[-1]} =~ --memory-budget|"this run writes" ]]
}

sd3_loads() {
    make_model "$1"
    encoders_load
    for encoder in text_encoder text_encoder_2; do
        sed -i '/num_hidden_layers/s/[0-9]\+/1/' model/$encoder/config.json
        thinned sd3-medium/$encoder '/layers\.[1-9]/d' model/$encoder/model.safetensors
    done
    transformer_loads --t5xxl none
    sed -i '/pos_embed_max_size/s/[0-9]\+/64/' model/transformer/config.json
    refuses 1 pos_embed.pos_embed dit-train "${SMALL[@]}"
}

# qwen3_model_loads VARIANT ENCODER_WIDTH
qwen3_model_loads() {
    make_model "$1"
    encoders_load
    thinned flux2-klein-4b/text_encoder "s/\b(9728|4096|1024|128)\b/16/g; s/151936/384/; s/2560/$2/" qwen3.safetensors
    rm -r model/text_encoder
    transformer_loads --text-encoder qwen3.safetensors --tokenizer "$ROOT/tests/data/random-klein"
    sed -Ei '/"(num|n)_layers"/s/[0-9]+/40/' model/transformer/config.json
    refuses 1 "has no tensor" dit-train "${SMALL[@]}"
}

# qwen3_vl_model_loads VARIANT ENCODER_WIDTH
qwen3_vl_model_loads() {
    make_model "$1"
    encoders_load
    thinned krea2-raw/text_encoder "s/\b(9728|4096|1024|128)\b/16/g; s/151936/512/; s/2560/$2/" qwen3-vl.safetensors
    rm -r model/text_encoder
    transformer_loads --text-encoder qwen3-vl.safetensors --tokenizer "$ROOT/tests/data/random-krea2"
    sed -Ei '/"num_layers"/s/[0-9]+/40/' model/transformer/config.json
    refuses 1 "has no tensor" dit-train "${SMALL[@]}"
}

@test "SD3 Medium" {
    sd3_loads sd3-medium
}

@test "SD3.5 Medium" {
    sd3_loads sd35-medium
}

@test "SD3.5 Large" {
    sd3_loads sd35-large
}

@test "FLUX.2 klein 4B" {
    qwen3_model_loads flux2-klein-4b 2560
}

@test "FLUX.2 klein 4B, distilled" {
    qwen3_model_loads flux2-klein-4b-distilled 2560
    refuses 2 "which is flux2-klein-4b-distilled by" dit-train --model model --model-variant flux2-klein-4b --plan
}

@test "FLUX.2 klein 9B" {
    qwen3_model_loads flux2-klein-9b 4096
    refuses 2 contradicts dit-train --model model --model-variant flux2-klein-4b --plan
}

@test "FLUX.2 klein 9B, distilled" {
    qwen3_model_loads flux2-klein-9b-distilled 4096
    refuses 2 "which is flux2-klein-9b-distilled by" dit-train --model model --model-variant flux2-klein-9b --plan
}

@test "Z-Image" {
    qwen3_model_loads z-image 2560
}

@test "Z-Image Turbo" {
    qwen3_model_loads z-image-turbo 2560
}

@test "Krea 2" {
    qwen3_vl_model_loads krea2 2560
}

@test "Krea 2 Turbo" {
    qwen3_vl_model_loads krea2-turbo 2560
    refuses 2 "which is krea2-turbo by" dit-train --model model --model-variant krea2 --plan
}

@test "FLUX 3 klein" {
    qwen3_vl_model_loads flux3-klein 2560
}

@test "FLUX 3 klein, distilled" {
    qwen3_vl_model_loads flux3-klein-distilled 2560
    refuses 2 contradicts dit-train --model model --model-variant flux3-klein --plan
}

@test "Qwen-Image 2.1" {
    qwen3_vl_model_loads qwen-image-2.1 4096
}

@test "each kind of VAE decodes" {
    for pair in klein:flux2-klein-4b z-image:z-image krea2:krea2 qwen-image-2.1:qwen-image-2.1; do
        rm -rf model
        make_model "${pair#*:}"
        dit-vae-encode --model "$ROOT/tests/data/random-${pair%:*}" "${QUICK[@]}"
        dit-text-encode --max-sequence-length 32 --validation-prompt "" "${QUICK[@]}"
        finds_its_weights dit-validate "$LORAS/${pair%:*}-rank4.safetensors" --vae model
    done
}

@test "single files of the 9B get the published configs" {
    make_model flux2-klein-9b
    for part in transformer vae text_encoder; do
        mv model/$part/*.safetensors $part.safetensors
    done
    files=(--model transformer.safetensors --vae vae.safetensors --text-encoder text_encoder.safetensors --tokenizer model)
    finds_its_weights dit-vae-encode "${files[@]}"
    finds_its_weights dit-text-encode "${files[@]}" --plan
    contains "$stderr" "--model-variant flux2-klein-9b or"
}

@test "Qwen3-8B is refused for the 4B, and Qwen3-VL for Z-Image" {
    make_model flux2-klein-9b
    refuses 1 "is 4096 wide, as for flux2-klein-9b" dit-text-encode --model flux2-klein-4b --text-encoder model --plan
    thinned krea2-raw/text_encoder "" vl.safetensors
    refuses 1 "is Qwen3-VL" dit-text-encode --model z-image --text-encoder vl.safetensors --plan
}

@test "Qwen3-VL-8B is refused for Krea 2, and Qwen3 for Qwen-Image 2.1" {
    thinned qwen-image-2.1/text_encoder "" vl.safetensors
    refuses 1 "is 4096 wide, as for qwen-image-2.1, and --model krea2 takes a Qwen3-VL that is 2560 wide" \
        dit-text-encode --model krea2 --text-encoder vl.safetensors --plan
    thinned flux2-klein-9b/text_encoder "" qwen3.safetensors
    refuses 1 "so it is Qwen3" dit-text-encode --model qwen-image-2.1 --text-encoder qwen3.safetensors --plan
}

@test "single files of Krea 2 and Qwen-Image 2.1 get the published configs" {
    while read -r variant per_level; do
        make_model "$variant"
        for part in transformer vae text_encoder; do
            mv model/$part/*.safetensors $part.safetensors
        done
        edited vae.safetensors wan.safetensors "del(.__metadata__) | with_entries(.key |= ($(wan_names "$per_level")))"
        # The folder has no configs to lend.
        rm -r model/{vae,text_encoder}
        files=(--model transformer.safetensors --vae wan.safetensors --text-encoder text_encoder.safetensors --tokenizer model)
        finds_its_weights dit-vae-encode "${files[@]}"
        finds_its_weights dit-text-encode "${files[@]}" --plan
        rm -r model
    done <<'END'
krea2 4
qwen-image-2.1
END
}

@test "the built-in VAEs have the published statistics" {
    for pair in krea2:krea2-raw qwen-image-2.1:qwen-image-2.1; do
        jq -e --slurpfile real "$LISTS/${pair#*:}/vae/config.json" '.vae | length > 6 and $real[0] + . == $real[0]' \
            "$ROOT/configs/models/${pair%:*}.json"
    done
}

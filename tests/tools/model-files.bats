#!/usr/bin/env bats
# Encoders as other programs save them, and what tells one from another.
# shellcheck disable=SC2154 # bats sets the variables

load helpers
load training
load tensor-files

DATA=$ROOT/tests/data
CPU=(--device cpu --threads 1)

# texts MODEL_FLAG...: a hash of what a new cache holds with this model's text encoders.
texts() {
    rm -rf fresh fresh.export
    dit-bucket "$DATA/images/square" --cache fresh --resolution 32 --minimum-image-size 16 --quiet >/dev/null
    dit-vae-encode --cache fresh "${CPU[@]}" --quiet --model "$@" >/dev/null || return
    dit-text-encode --cache fresh "${CPU[@]}" --max-sequence-length 24 --mixed-precision no --quiet >/dev/null || return
    dit-cache export fresh.export --cache fresh --quiet >/dev/null
    tree_hash fresh.export
}

# same_texts HASH MODEL_FLAG...
same_texts() {
    local found
    found=$(texts "${@:2}")
    [ "$found" = "$1" ]
}

# rewrite FILE FILTER: edits a JSON file.
rewrite() {
    jq "$2" "$1" >rewritten && mv rewritten "$1"
}

# poke FILE TENSOR: changes a value a quarter of the way in, where a fingerprint takes no sample.
poke() {
    local at
    at=$(header "$1" | jq --arg name "$2" '.[$name].data_offsets | (3 * .[0] + .[1]) / 16 | floor * 4')
    printf '\1\74' | dd of="$1" bs=1 seek=$(($(header_bytes "$1") + at)) conv=notrunc status=none
}

@test "a pipeline that transformers 5 saved gives the same embeddings" {
    for name in dev sd35-medium; do
        [ ! -e "$DATA/resaved/$name/tokenizer/vocab.json" ]
        wanted=$(texts "$DATA/random-$name")
        same_texts "$wanted" "$DATA/resaved/$name"
        same_texts "$wanted" "$DATA/random-$name" --tokenizer "$DATA/resaved/$name"
    done
}

@test "what transformers 5 saved serves as separate parts, and above a single file" {
    header "$DATA/resaved/dev/text_encoder/model.safetensors" | jq -e 'has("final_layer_norm.weight")'
    wanted=$(texts "$DATA/random-schnell")
    cp -rL "$DATA/resaved/dev" above
    cp above/text_encoder/model.safetensors clip_l.safetensors
    cp "$FORMS/flux1-schnell.safetensors" above
    same_texts "$wanted" above/flux1-schnell.safetensors --vae above --clip-l clip_l.safetensors --t5xxl above
    same_texts "$wanted" "$MODEL" --tokenizer above/tokenizer
    same_texts "$wanted" "$MODEL" --tokenizer above/tokenizer_2
    refuses 1 "is a CLIP; give it to --clip-l" dit-text-encode "${CPU[@]}" --t5xxl clip_l.safetensors
}

@test "a whole CLIP's folder serves for its text model" {
    cp -rL "$MODEL/text_encoder" clip
    rewrite clip/config.json '{model_type: "clip", projection_dim, text_config: ., vision_config: {}}'
    same_texts "$(texts "$MODEL")" "$MODEL" --clip-l clip
}

@test "a token that was added to CLIP counts, whichever file lists it" {
    cp -rL "$MODEL/tokenizer" listed
    cp -r listed beside
    cp -r listed both
    cp -rL "$DATA/resaved/dev/tokenizer" whole
    rewrite listed/tokenizer_config.json '.added_tokens_decoder = {"7": {content: "red circle"}}'
    echo '{"red circle": 7}' >beside/added_tokens.json
    rewrite whole/tokenizer.json '.added_tokens += [{id: 7, content: "red circle"}]'
    cp whole/tokenizer.json both
    wanted=$(texts "$MODEL" --tokenizer listed)
    [ "$wanted" != "$(texts "$MODEL")" ]
    for name in beside both whole; do
        same_texts "$wanted" "$MODEL" --tokenizer $name
    done
}

@test "a config.json beside a file that a user named is not taken for its config" {
    mkdir vaes
    cp "$FORMS/ae.safetensors" vaes/diffusion_pytorch_model_flux.safetensors
    cp "$DATA/random-sd3/vae/config.json" vaes
    dit-vae-encode "${CPU[@]}" --vae vaes/diffusion_pytorch_model_flux.safetensors
    dit-cache stat --json | jq -e '.vae_scaling_factor == 0.3611'
}

@test "a setting or a scale that would change the mathematics is refused" {
    cp -rL "$MODEL" model
    rewrite model/text_encoder_2/config.json '.is_decoder = true'
    refuses 1 is_decoder dit-text-encode "${CPU[@]}" --model model
    rewrite model/tokenizer/tokenizer_config.json '.split_special_tokens = true'
    refuses 1 split_special_tokens dit-text-encode "${CPU[@]}" --tokenizer model
    with_tensors scales.safetensors encoder.block.0.layer.0.SelfAttention.q.weight_scale_inv
    bundle t5.safetensors "" "$FORMS/t5xxl_fp8.safetensors" "" scales.safetensors
    refuses 1 "a scale for each block" dit-text-encode "${CPU[@]}" --t5xxl t5.safetensors
}

@test "one changed value anywhere in an encoder makes its records again, and the old ones stay" {
    cp -rL "$MODEL" model
    poke model/vae/diffusion_pytorch_model.safetensors encoder.conv_out.weight
    poke model/text_encoder/model.safetensors text_model.embeddings.token_embedding.weight
    refuses 1 "another VAE" train --model model
    contains "$(dit-vae-encode "${CPU[@]}" --model model)" "reused 0"
    refuses 1 "another CLIP encoder" train
    contains "$(dit-text-encode "${CPU[@]}")" "reused 0"
    train --max-train-steps 1
    refuses 1 "another VAE" train --model "$MODEL" --output-dir other
    contains "$(dit-vae-encode "${CPU[@]}" --model "$MODEL")" "encoded 0"
    contains "$(dit-text-encode "${CPU[@]}")" "encoded 0"
    contains "$(dit-vae-encode "${CPU[@]}" --model model)" "encoded 0"
}

@test "single files of CLIP that differ only in their projection are told apart" {
    sd35=$DATA/random-sd35-medium
    cp -L "$sd35/text_encoder_2/model.safetensors" clip_g.safetensors
    parts=(--model "$FORMS/sd3.5_medium.safetensors" --clip-l "$sd35" --clip-g clip_g.safetensors --t5xxl none
        --tokenizer "$sd35")
    dit-text-encode "${CPU[@]}" "${parts[@]}"
    poke clip_g.safetensors text_projection.weight
    contains "$(dit-text-encode "${CPU[@]}")" "reused 0"
}

@test "a part that is dropped, cannot be checked or is another family's is named" {
    dit-vae-encode "${CPU[@]}" --vae "$FORMS/ae.safetensors"
    run -0 dit-vae-encode "${CPU[@]}" --model "$DATA/random-schnell"
    contains "$output" "ae.safetensors, went with another --model and is dropped"
    run -0 train --max-train-steps 1 --t5xxl absent.safetensors
    contains "$output" "--t5xxl has no effect"
    for vae in random-sd3 random-sd3/vae; do
        leaves_alone cache 1 "is the VAE of SD3, and the model is FLUX.1" dit-vae-encode "${CPU[@]}" --vae "$DATA/$vae"
    done
}

@test "a model that moved keeps the separate parts that the cache remembers" {
    cp "$FORMS/flux1-schnell.safetensors" old.safetensors
    cp -rL "$MODEL" old
    for ending in "" .safetensors; do
        dit-vae-encode "${CPU[@]}" --model old$ending --vae "$FORMS/ae.safetensors" --clip-l "$MODEL" --t5xxl "$MODEL" \
            --tokenizer "$MODEL"
        mv old$ending new$ending
        contains "$(dit-vae-encode "${CPU[@]}" --model new$ending)" "encoded 0"
        dit-cache stat --json | jq -e '.vae | endswith("ae.safetensors")'
    done
}

@test "no output replaces a file of the model that the cache remembers" {
    mkdir files
    cp -rL "$MODEL" files/model
    cp "$FORMS/ae.safetensors" files
    dit-vae-encode "${CPU[@]}" --model files/model --vae files/ae.safetensors
    for file in ae.safetensors model/text_encoder/model.safetensors model/scheduler/scheduler_config.json; do
        leaves_alone files 2 "is an input" train --overwrite --dump-step files/$file
    done
}

@test "a folder with an encoder of its own does not take the cache's" {
    texts "$MODEL" >/dev/null
    mkdir part
    cp -rL "$MODEL"/{transformer,text_encoder_2,tokenizer,tokenizer_2} part
    truncate -s -64 part/text_encoder_2/model.safetensors
    truncate -s +64 part/text_encoder_2/model.safetensors # its last values are now zeros
    run -0 dit-text-encode --cache fresh "${CPU[@]}" --model part --vae "$MODEL" --clip-l "$MODEL"
    contains "$output" "reused 0"
}

@test "a merge may be made again while the cache remembers it" {
    merge=(dit-lora merge --quiet --model "$MODEL" "$DATA/loras/dev-rank4.safetensors" merged --cache fresh)
    "${merge[@]}"
    texts "$MODEL" >/dev/null
    dit-text-encode --cache fresh "${CPU[@]}" --model merged
    "${merge[@]}"
}

#!/usr/bin/env bats
# dit-lora mix, resize and extract. A result is judged by the weights that merging it gives, which other suites
# compare with diffusers'. tests/unit/test_low_rank.c has the truncated SVD.
# shellcheck disable=SC2154,SC2153,SC2016 # bats and training.bash set the variables, and jq has its own

load helpers
load training
load tensor-files

DATA=$ROOT/tests/data
SCHNELL=$DATA/random-schnell
KOHYA=$FORMS/schnell-kohya.safetensors
WEIGHTS=diffusion_pytorch_model.safetensors
A=$LORAS/dev-rank4.safetensors
B=$LORAS/dev-rank3-alpha6.safetensors

# No cache is needed.
setup_file() { :; }
setup() { cd "$BATS_TEST_TMPDIR" || return; }

lora() {
    dit-lora --threads 1 --quiet "$@"
}

# merged OUT MODEL [ADAPTER SCALE]...: a folder with each adapter merged in turn, in fp32.
merged() {
    local out=$1 model=$2
    shift 2
    while (($#)); do
        lora merge --model "$model" --save-precision fp32 --lora-scale "$2" "$1" "$out-$#" >/dev/null
        model=$out-$#
        shift 2
    done
    rm -rf "$out" "$out"-[468]
    mv "$model" "$out"
}

# distance FOLDER FOLDER: relative to the first one's weights.
distance() {
    "$TEST_BIN/tensor-difference" 1 '' "$1/$WEIGHTS" "$2/$WEIGHTS" | awk '{ print $NF }'
}

# gives MODEL ADAPTER FOLDER: merging it gives those weights, but for fp32's rounding.
gives() {
    merged found "$1" "$2" 1
    "$TEST_BIN/tensor-difference" 5e-7 '' "$3/$WEIGHTS" "found/$WEIGHTS"
}

describes() {
    dit-lora info "$1" --json | jq -e "$2"
}

# spoiled IN OUT: a copy with NaNs in its last tensor.
spoiled() {
    head -c -4 "$1" >"$2"
    printf '\377\377\377\377' >>"$2"
}

@test "a mix is the sum of the changes, whatever the ranks, alphas, layers and layouts" {
    local toolkit=$LORAS/dev-ai-toolkit-rank2.safetensors
    lora mix "$A:0.7" "$B:-1.3" "$toolkit" "$DATA/adapters/peft:0.3" mix.safetensors --json >record
    jq -e '.path == "mix.safetensors" and .kept == 1 and .dtype == "fp32"' record
    merged wanted "$MODEL" "$A" 0.7 "$B" -1.3 "$toolkit" 1 "$DATA/adapters/peft" 0.3
    gives "$MODEL" mix.safetensors wanted

    merged wanted "$SCHNELL" "$KOHYA" 0.3 "$FORMS/schnell-xlabs.safetensors" -2 "$LORAS/schnell-rank8.safetensors" 1
    for layout in diffusers kohya; do
        lora mix --overwrite --to $layout "$KOHYA:0.15" "$FORMS/schnell-xlabs.safetensors:-1" "$LORAS/schnell-rank8.safetensors:.5" \
            --lora-scale 2 mix.safetensors
        describes mix.safetensors ".layout == \"$layout\""
        gives "$SCHNELL" mix.safetensors wanted
    done
}

@test "16 bits are kept only where they lose nothing that matters" {
    lora convert --to diffusers --save-precision bf16 "$A" a.safetensors
    lora mix a.safetensors:0.5 a.safetensors:-2 out.safetensors --json | jq -e '.dtype == "bf16"'
    run -0 dit-lora mix --overwrite a.safetensors:0.7 out.safetensors
    contains "$output" "the result is in fp32"
    run -0 dit-lora mix a.safetensors:0.7 out.safetensors --save-precision bf16
    contains "$output" "the result is rounded to bf16"
    [ "$(tensor_types out.safetensors)" = BF16 ]
    lora resize --rank 2 a.safetensors out.safetensors
    [ "$(tensor_types out.safetensors)" = BF16 ]
}

@test "a resize prints the share that merging it shows, and at the true rank it loses nothing" {
    merged base "$MODEL" "$A" 0
    merged wanted "$MODEL" "$A" 1
    lora resize --rank 2 "$A" small.safetensors --json >record
    describes small.safetensors '.rank == 2'
    merged found "$MODEL" small.safetensors 1
    jq -e "(.relative_error * $(distance wanted base) / $(distance wanted found) - 1 | fabs) < 0.06 and
        .kept > 0.5 and (.kept + .relative_error * .relative_error - 1 | fabs) < 1e-9" record
    run -0 lora resize --rank 2 "$A" small.safetensors
    [ "$output" = "$(printf '%.2f' "$(jq '.kept * 1e4 | floor / 100' record)")% of the change is kept"$'\n'small.safetensors ]

    lora mix "$A:3" "$B" "$A:-2" "$B:-1" wide.safetensors
    describes wide.safetensors '.rank == 14'
    lora resize --rank 4 wide.safetensors narrow.safetensors
    gives "$MODEL" narrow.safetensors wanted
    lora mix --rank 4 "$A:3" "$A:-2" direct.safetensors
    gives "$MODEL" direct.safetensors wanted
    lora resize --rank 100 "$A" same.safetensors --json | jq -e '.rank == 4 and .kept == 1'
}

@test "in kohya's layout, a fused layer with one A keeps it, and so the file shrinks" {
    lora mix --rank 8 "$KOHYA:1.5" "$KOHYA:-0.5" out.safetensors
    header out.safetensors | jq -e '[to_entries[] | select(.key | endswith("down.weight")).value.shape[0]] | unique == [8]'
    merged wanted "$SCHNELL" "$KOHYA" 1
    gives "$SCHNELL" out.safetensors wanted
    lora resize --rank 4 "$KOHYA" out.safetensors
    (($(wc -c <out.safetensors) < $(wc -c <"$KOHYA") * 6 / 10))
}

@test "extract gives back an adapter that was merged into a single file, in every family" {
    for name in dev sd35-medium klein z-image krea2 flux3 qwen-image-2.1; do
        local model=$DATA/random-$name adapter=$LORAS/$name-rank4.safetensors
        merged tuned "$model" "$adapter" 1
        lora merge --model "$model" --save-precision fp32 "$adapter" tuned.safetensors
        run -0 --separate-stderr lora extract --model "$model" --rank 4 tuned.safetensors out.safetensors --json
        [ -z "$stderr" ]
        jq -e ".kept > 0.9999 and .layers == $(dit-lora info "$adapter" --json | jq .layers)" <<<"$output"
        gives "$model" out.safetensors tuned
    done
}

@test "extract reads single files and fp8, and its bits do not depend on the threads" {
    lora merge --model "$SCHNELL" --save-precision fp32 "$KOHYA" tuned.safetensors
    merged tuned "$SCHNELL" "$KOHYA" 1
    lora extract --model "$SCHNELL" --rank 8 tuned.safetensors one.safetensors --to kohya
    gives "$SCHNELL" one.safetensors tuned
    dit-lora extract --model "$FORMS/flux1-schnell.safetensors" --rank 8 tuned two.safetensors --to kohya --threads 3
    same_tensors one.safetensors two.safetensors

    local fp8=$FORMS/sd3_fp8_scaled.safetensors
    merged tuned "$fp8" "$LORAS/sd3-rank4.safetensors" 1
    run -0 lora extract --model "$fp8" --rank 4 tuned out.safetensors
    contains "$output" "the base model has weights in fp8, and the tuned one in fp32"
    gives "$fp8" out.safetensors tuned
}

@test "extract names what a LoRA cannot hold" {
    "$TEST_BIN/make-tuned-transformer" "$SCHNELL" tuned
    run -0 --separate-stderr lora extract --model "$SCHNELL" --rank 128 tuned out.safetensors --json
    contains "$stderr" "tensors that a LoRA cannot hold differ too"
    contains "$stderr" "context_embedder.bias"
    jq -e '.kept > 0.98 and .kept < 0.999' <<<"$output"

    cp -r tuned other
    edited "tuned/$WEIGHTS" "other/$WEIGHTS" '.["x_embedder.bias"] as $x | .["x_embedder.bias"] = .["context_embedder.bias"] |
        .["context_embedder.bias"] = $x'
    refuses 1 "differ only in 2 tensors that a LoRA cannot hold" lora extract --model tuned --rank 4 other none.safetensors
    edited "tuned/$WEIGHTS" "other/$WEIGHTS" 'with_entries(.key |= sub("^x_embedder.bias"; "extra.bias"))'
    run -0 lora extract --model "$SCHNELL" --rank 4 other out.safetensors
    contains "$output" "other/$WEIGHTS, and are left out (extra.bias)"
    [ ! -e none.safetensors ]
}

@test "extract refuses models that do not belong together, or are damaged" {
    local extract=(lora extract --rank 4 --model "$SCHNELL")
    mkdir out spoiled
    refuses 1 "have the same weights" "${extract[@]}" "$FORMS/flux1-schnell.safetensors" out/a.safetensors
    refuses 1 "is SD3, and --model is FLUX.1" "${extract[@]}" "$DATA/random-sd3" out/a.safetensors
    refuses 1 "give --model the model that was fine-tuned" "${extract[@]}" "$MODEL" out/a.safetensors
    refuses 1 "TUNED" "${extract[@]}" ./absent out/a.safetensors
    cp "$SCHNELL/transformer/config.json" spoiled
    spoiled "$SCHNELL/transformer/$WEIGHTS" "spoiled/$WEIGHTS"
    refuses 1 "is not finite" "${extract[@]}" spoiled out/a.safetensors
    refuses 2 "no model is named" lora extract --rank 4 spoiled out/a.safetensors
    refuses 2 "give --rank N" lora extract --model "$SCHNELL" spoiled out/a.safetensors
    [ -z "$(ls -A out)" ]
}

@test "a DoRA becomes a LoRA, given its model" {
    local dora=$LORAS/dev-dora-rank4.safetensors
    refuses 2 "is a DoRA, whose change depends on the model's weights; give --model" lora resize --rank 2 "$dora" out.safetensors
    merged wanted "$MODEL" "$dora" 1 "$A" -1
    lora mix --model "$MODEL" "$dora:0.25" "$A:-1" "$dora:0.75" out.safetensors
    describes out.safetensors '.kind == "lora"'
    gives "$MODEL" out.safetensors wanted

    merged wanted "$DATA/random-sd3" "$DATA/adapters/column-dora.safetensors" 1
    lora resize --rank 64 --model "$DATA/random-sd3" "$DATA/adapters/column-dora.safetensors" out.safetensors
    gives "$DATA/random-sd3" out.safetensors wanted
}

@test "a LoKr becomes a LoRA: exactly if its rank allows, and else at --rank" {
    bucket
    dit-vae-encode --model "$SCHNELL" --device cpu --threads 1 --quiet >/dev/null
    dit-text-encode --max-sequence-length 8 --device cpu --threads 1 --quiet &>/dev/null
    local lokr=(train --use-lokr --lokr-factor 4 --max-train-steps 2 --learning-rate 0.01 --lora-target all+ffs)
    "${lokr[@]}" --rank 2 --lora-alpha 3 --output-dir factored
    "${lokr[@]}" --lokr-full-matrix --output-dir whole
    merged wanted "$SCHNELL" factored -0.7 "$KOHYA" 1
    lora mix factored:-0.7 "$KOHYA" out.safetensors
    describes out.safetensors '.kind == "lora" and .rank == [8, 4 * 2 + 8]'
    gives "$SCHNELL" out.safetensors wanted
    merged wanted "$SCHNELL" whole 0.6 factored 1
    lora mix --overwrite whole:0.6 factored out.safetensors
    gives "$SCHNELL" out.safetensors wanted
    lora resize --rank 3 whole small.safetensors --json | jq -e '.rank == 3 and .kept > 0.1 and .kept < 1'

    # On a fused layer, k and v start within a copy of w2. The values are some weights of the model.
    jq -nc '{w1: [4, 4, 0], w2_a: [96, 2, 32], w2_b: [2, 32, 416]} | with_entries(
        .key |= "lora_unet_double_blocks_0_img_attn_qkv.lokr_" + . |
        .value |= {dtype: "BF16", shape: .[:2], data_offsets: [.[2], .[2] + 2 * .[0] * .[1]]})' | put_header fused.safetensors
    tail -c 544 "$FORMS/flux1-schnell.safetensors" >>fused.safetensors
    merged wanted "$SCHNELL" fused.safetensors 9
    lora mix --overwrite --model "$SCHNELL" fused.safetensors:9 out.safetensors
    gives "$SCHNELL" out.safetensors wanted

    local layer=transformer.transformer_blocks.0.attn.to_q
    zeros wide.safetensors $layer 1024 1024
    edited wide.safetensors wide-lokr.safetensors 'with_entries(.value.shape = [32, 32] |
        .key |= (sub("lora_A.weight"; "lokr_w1") | sub("lora_B.weight"; "lokr_w2")))'
    refuses 2 "need rank 1024 for ${layer#*.}, since wide-lokr.safetensors is a LoKr; give --rank N" \
        lora mix wide-lokr.safetensors out.safetensors
}

@test "adapters that cannot be mixed are refused" {
    mkdir out
    refuses 1 "is for FLUX.1, and $LORAS/z-image-rank4.safetensors is for Z-Image" \
        lora mix "$A" "$LORAS/z-image-rank4.safetensors" out/a.safetensors
    zeros narrow.safetensors transformer.transformer_blocks.0.attn.to_q 64 64
    zeros wide.safetensors transformer.transformer_blocks.0.attn.to_q 96 96
    refuses 1 "is 128 x 128 in $A, and 64 x 64 in narrow.safetensors" lora mix "$A" narrow.safetensors out/a.safetensors
    refuses 1 "is 96 x 96 in wide.safetensors" lora mix wide.safetensors narrow.safetensors out/a.safetensors
    refuses 1 "is for another family" lora mix "$LORAS/z-image-rank4.safetensors" narrow.safetensors out/a.safetensors
    refuses 1 "the change is zero in every layer" lora mix "$A:0" out/a.safetensors
    spoiled "$A" nan.safetensors
    refuses 1 "is not finite" lora mix "$B" nan.safetensors out/a.safetensors
    refuses 2 "--to is diffusers or kohya" lora mix --to single-file "$A" out/a.safetensors
    refuses 2 "give --rank N" lora resize "$A" out/a.safetensors
    [ -z "$(ls -A out)" ]
}

@test "a name may hold a colon, and a scale must be a number" {
    cp "$A" 'run 12:30'
    lora mix "$A" "$A:-1e-1" plain.safetensors
    lora mix 'run 12:30' 'run 12:30:-0.1' colons.safetensors
    same_tensors plain.safetensors colons.safetensors
    for scale in 0,5 '' nan 1e9; do
        refuses 2 "must be a number from -100 to 100" lora mix "$A:$scale" out.safetensors
    done
    refuses 1 "absent.safetensors" lora mix absent.safetensors:0.5 out.safetensors
}

@test "a mix whose output was forgotten does not replace the last adapter" {
    cp "$B" b.safetensors
    refuses 2 "is an adapter, and no earlier mix" lora mix "$A" b.safetensors
    refuses 2 "is an adapter with its scale" lora mix "$A" b.safetensors:0.5
    refuses 2 "is an input of this command" lora mix "$A" b.safetensors:0.5 b.safetensors --overwrite
    cmp "$B" b.safetensors
    lora mix "$A" b.safetensors --overwrite
    lora mix "$A:2" b.safetensors
    refuses 2 "no earlier mix of these" lora mix "$B" b.safetensors
}

@test "a training run's config does not truncate a mix" {
    printf 'rank = 2\nsave_format = "single-file"\nmetadata_author = "me"\n' >run.toml
    run -0 lora mix --config run.toml "$A" "$B" out.safetensors
    describes out.safetensors '.rank == 7 and .metadata["modelspec.author"] == "me"'
    lora mix --config run.toml --rank 3 "$A" "$B" out.safetensors
    describes out.safetensors '.rank == 3'
}

@test "every command that writes takes the metadata flags" {
    merged tuned "$MODEL" "$A" 1
    for command in "convert --to kohya $A" "merge $A" "mix $A" "resize --rank 2 $A" "extract --rank 2 tuned"; do
        # shellcheck disable=SC2086 # it holds several words
        lora $command out.safetensors --model "$MODEL" --overwrite --metadata-title Bär --metadata-author me \
            --metadata-license MIT --metadata-description text --metadata-tags a,b --training-comment note
        header out.safetensors | jq -e '.__metadata__ | [.["modelspec." + ("title", "author", "license", "description", "tags")],
            .ss_training_comment] == ["Bär", "me", "MIT", "text", "a,b", "note"]'
    done
    describes out.safetensors '.architecture == "flux-1-dev/lora" and .base_model == "random-dev"'
    lora convert --to diffusers --no-metadata --metadata-author '' out.safetensors bare.safetensors
    describes bare.safetensors '.metadata | keys - ["format", "lora_adapter_metadata"] ==
        ["modelspec." + ("architecture", "description", "license", "tags", "title")]'
}

@test "a result keeps only the metadata that is still true" {
    local shared='"modelspec.author": "me", ss_sd_model_name: "dev", ss_steps: "9", dit_settings: "{}", sshs_model_hash: "0"'
    for name in a b c; do
        edited "$A" $name.safetensors ".__metadata__ += {$shared, network_rank: \"4\"} +
            ({\"modelspec.title\": 0, \"modelspec.trigger_phrase\": 0, \"modelspec.license\": 0} | map_values(\"$name\"))"
    done
    lora resize --rank 2 a.safetensors out.safetensors
    describes out.safetensors '.metadata | keys - ["format", "lora_adapter_metadata"] ==
        ["modelspec." + ("author", "license", "title", "trigger_phrase"), "ss_sd_model_name", "ss_steps"]'
    run -0 lora mix "$PWD/a.safetensors" b.safetensors:0.5 c.safetensors:-1 mix.safetensors
    contains "$output" "do not all state the same licence"
    describes mix.safetensors '.metadata | del(.format, .lora_adapter_metadata) | .dit_mixed_adapters |= fromjson | . == {
        "modelspec.author": "me", "modelspec.trigger_phrase": "a, b", ss_sd_model_name: "dev", dit_mixed_adapters:
        [{name: "a.safetensors", scale: 1}, {name: "b.safetensors", scale: 0.5}, {name: "c.safetensors", scale: -1}]}'
}

@test "only dit-lora links LAPACK" {
    for tool in "$DIT_BIN"/dit-*; do
        readelf -d "$tool" | grep -qE 'lapack|blas' || continue
        echo "${tool##*/}"
    done >linked
    [ "$(<linked)" = dit-lora ]
}

#!/usr/bin/env bats
# Other programs' adapters: their strength, their keys, their family, and what dit-lora makes of them.
# tests/data/make_adapters.py wrote the adapters, and what each should give.
# shellcheck disable=SC2154 # bats sets the variables

load helpers
load training
load tensor-files

ADAPTERS=$ROOT/tests/data/adapters
PEFT=$ADAPTERS/peft
PEFT_FILE=adapter_model.safetensors
SD3=$ROOT/tests/data/random-sd3
PLAIN=$LORAS/schnell-rank8.safetensors
WEIGHTS=diffusion_pytorch_model.safetensors

# means ADAPTER EXPECTED FLAG...: with its alpha folded in, it has the expected tensors.
means() {
    dit-lora convert --to diffusers "$1" actual "${@:3}"
    agrees "$2" actual
}

# configured FOLDER FILTER: the PEFT folder, with a config that has passed through jq.
configured() {
    mkdir -p "$1"
    cp "$PEFT/$PEFT_FILE" "$1"
    jq "$2" "$PEFT/adapter_config.json" >"$1/adapter_config.json"
}

# draw DUMP TARGET FLAG...
draw() {
    dit-validate --device cpu --threads 1 --quiet --mixed-precision no --validation-resolution 32 \
        --validation-num-inference-steps 2 --dump "$@" >/dev/null
}

@test "a PEFT folder has the strength that PEFT gives it, with its patterns, however it is named" {
    mkdir renamed
    cp "$PEFT/$PEFT_FILE" renamed/best.safetensors
    cp "$PEFT/adapter_config.json" renamed
    ln -s "$PEFT/$PEFT_FILE" link.safetensors
    for name in "$PEFT" "$PEFT/$PEFT_FILE" renamed/best.safetensors link.safetensors; do
        means "$name" "$ADAPTERS/peft-folded.safetensors"
    done
    dit-lora info "$PEFT" --json | jq -e '.rank == [2, 4] and .alpha == [1, 16]'

    # The config is not that of another trainer's file in the folder, nor of what convert put there.
    cp "$PLAIN" renamed/other.safetensors
    dit-lora info renamed/other.safetensors --json | jq -e '.alpha == 8'
    dit-lora convert --to diffusers "$PEFT" "renamed/$PEFT_FILE"
    means renamed "$ADAPTERS/peft-folded.safetensors"

    cp "$PEFT/$PEFT_FILE" alone
    run -0 dit-lora info alone
    contains "$output" "no adapter_config.json lies beside it"
}

@test "save_lora_adapter's file has its own strength, with rsLoRA, also among a text encoder's settings" {
    means "$ADAPTERS/model" "$ADAPTERS/model-folded.safetensors"
    edited "$ADAPTERS/model/$RESULT" pipeline '.__metadata__.lora_adapter_metadata |= (fromjson |
        with_entries(.key |= "transformer." + .) + {"text_encoder.lora_alpha": 1, "text_encoder.r": 1} | tojson)'
    means pipeline "$ADAPTERS/model-folded.safetensors"
}

@test "a PEFT config that changes what a layer means is refused, and an unknown setting is named" {
    while read -r part change; do
        configured changed "$change"
        refuses 1 "$part" dit-lora info changed
    done <<'END'
pissa_niter_4 .init_lora_weights = "pissa_niter_4"
olora .init_lora_weights = "olora"
ADALORA .peft_type = "ADALORA"
kasa_config .kasa_config = {beta: 1}
layer_replication .layer_replication = [[0, 1]]
use_dora .use_dora = true
adapter_config.json .r = 8
adapter_config.json .rank_pattern = {}
alpha_pattern .alpha_pattern = {"to_(q": 2}
lora_alpha .lora_alpha = "16"
END
    configured newer '.use_novelty = true | .other_novelty = null'
    run -0 dit-lora info newer
    contains "$output" "are not applied: use_novelty"$'\n'
    run -0 --separate-stderr dit-lora info "$PEFT"
    [ -z "$stderr" ]
}

@test "keys are read under any wrapper's prefix, and under any adapter's name" {
    dit-lora convert --to diffusers "$PLAIN" expected
    while read -r rename; do
        edited "$PLAIN" wrapped "with_entries(.key |= ($rename))"
        means wrapped expected
    done <<'END'
"base_model.model." + .
"module._orig_mod." + .
sub("^transformer"; "model.diffusion_model")
sub("^transformer"; "pipe.models.0.dit")
sub("(?<b>blocks.[0-9]+)"; .b + "._checkpoint_wrapped_module._orig_mod")
sub(".weight$"; ".my_style.weight")
gsub("\\."; "_") | "lora_unet_module_" + sub("_lora_A_weight"; ".lora_down.weight") | sub("_lora_B_weight"; ".lora_up.weight")
END
    edited "$LORAS/dev-dora-rank4.safetensors" toolkit 'with_entries(.key |= sub("lora_magnitude_vector.*"; "magnitude"))'
    dit-lora convert --to diffusers "$LORAS/dev-dora-rank4.safetensors" expected
    means toolkit expected
}

@test "another model's layers, or a second adapter's, do not pass for wrapped ones" {
    while read -r part rename; do
        edited "$PLAIN" other "with_entries(.key |= ($rename))"
        refuses 1 "$part" dit-lora info other
    done <<'END'
ControlNet sub("^transformer"; "controlnet")
refiner. sub("^transformer.transformer_blocks"; "transformer.refiner.transformer_blocks")
extra_blocks sub("single_transformer_blocks.0.proj_out"; "extra_blocks.0.proj_out")
.second. if contains("single") then sub(".weight$"; ".first.weight") else sub(".weight$"; ".second.weight") end
END
    zeros flattened lora_unet_single_transformer_blocks_0_attn_to_add_out 8 8
    refuses 1 attn_to_add_out dit-lora info flattened
}

@test "an adapter of another family is refused, naming the keys, though its layers have FLUX.1's names" {
    block=transformer.transformer_blocks
    zeros flux $block.18.attn.to_q 3072 3072 $block.0.ff.net.2 3072 12288 transformer.proj_out 64 3072
    zeros sd3 $block.37.attn.to_q 2432 2432 transformer.norm_out.linear 4864 2432
    dit-lora info flux --json | jq -e '.family == "FLUX.1"'
    dit-lora info sd3 --json | jq -e '.family == "SD3"'
    refuses 1 "are for FLUX.1, and the model is SD3" dit-lora convert --to diffusers --model sd3-medium flux converted
    refuses 1 "$block.18.attn.to_q" dit-lora convert --to diffusers --model "$MODEL" flux converted
    while read -r module outputs inputs; do
        zeros other $block.0.attn.to_v 3072 3072 "$module" "$outputs" "$inputs"
        refuses 1 "$module.lora_A.weight" dit-lora info other
        refuses 1 "$module.lora_A.weight" dit-lora convert --to kohya other converted
        refuses 1 "$module.lora_A.weight" dit-lora convert --to kohya --model flux1-dev other converted
    done <<END
$block.59.attn.to_q 3072 3072
$block.19.attn.to_q 3072 3072
$block.0.attn.to_k 4096 4096
diffusion_model.double_blocks.0.img_mlp.0 9216 3072
transformer.context_embedder 3072 3584
END
    edited flux newer '.__metadata__ = {"modelspec.architecture": "Flux.3/lora"}'
    refuses 1 "are for Flux.3/lora" dit-lora info newer
    [ ! -e converted ]
}

@test "a DoRA that scales inputs is described and merged, and the other tools say to merge it" {
    dora=$ADAPTERS/column-dora.safetensors
    dit-lora info "$dora" --json | jq -e '.kind == "dora" and .alpha == 2'
    dit-lora merge --model "$SD3" --save-precision fp32 "$dora" whole
    "$TEST_BIN/parity-compare" full "$ADAPTERS/column-dora-merged.safetensors" "whole/$WEIGHTS"
    dit-lora merge --model "$SD3" --save-precision fp32 --lora-scale 0.5 "$dora" half
    "$TEST_BIN/parity-compare" full "$ADAPTERS/column-dora-halved.safetensors" "half/$WEIGHTS"
    refuses 1 "dit-lora merge" dit-lora convert --to diffusers "$dora" converted
    refuses 1 "dit-lora merge" train --init-lora "$dora" --model "$SD3" --plan --resolution 64
}

@test "an adapter on SD3's patch convolution merges, converts and draws" {
    patches=$ADAPTERS/patches.safetensors
    dit-lora convert --to kohya "$patches" kohya
    dit-lora convert --to diffusers kohya back
    [ "$(header back | jq -c '[.[].shape // empty]')" = "$(header "$patches" | jq -c '[.[].shape // empty]')" ]
    dit-lora merge --model "$SD3" --save-precision fp32 back merged
    "$TEST_BIN/parity-compare" full "$ADAPTERS/patches-merged.safetensors" "merged/$WEIGHTS"

    rm -r cache
    bucket
    dit-vae-encode --model "$SD3" --device cpu --threads 1 --quiet
    dit-text-encode --max-sequence-length 8 --validation-prompt red --device cpu --threads 1 --quiet
    draw expected merged
    draw actual "$patches"
    agrees expected actual
    train --init-lora "$patches" --max-train-steps 1
    dit-lora info output --json | jq -e '.targets == "pos_embed.proj"'
}

@test "--init-lora trains the file's own layers where no set has them all, from the file's strength" {
    train --init-lora "$PEFT" --max-train-steps 1 --learning-rate 1e-9 --mixed-precision no
    outline='del(.__metadata__) | keys'
    diff <(header "$ADAPTERS/peft-folded.safetensors" | jq "$outline") <(header "output/$RESULT" | jq "$outline")
    draw expected "$ADAPTERS/peft-folded.safetensors"
    draw actual "output/$RESULT"
    agrees expected actual

    zeros final lora_unet_final_layer_linear 64 128 lora_unet_time_in_in_layer 128 256
    train --init-lora final --max-train-steps 1 --output-dir ends
    dit-lora info ends --json | jq -e '.layers == 2'
}

@test "convert scales by --lora-scale, and info names the flags that it has no use for" {
    configured doubled '.lora_alpha *= 2 | .alpha_pattern |= map_values(. * 2)'
    means doubled "$ADAPTERS/peft-folded.safetensors" --lora-scale 0.5
    for flag in --to=kohya --save-precision=fp16 --lora-scale=2 --transformer-only; do
        run -0 dit-lora info "$PLAIN" "$flag"
        contains "$output" "${flag%=*} has no effect"
    done
}

@test "an adapter with a small alpha keeps its digits in fp16" {
    dit-lora convert --to diffusers --save-precision fp16 "$ADAPTERS/peft-folded.safetensors" rounded
    dit-lora merge --model "$MODEL" --save-precision fp32 rounded expected
    # Down to 2^-18 of the strength, and back.
    cp rounded weak
    for scale in 0.015625 0.015625 0.015625 64 64 64; do
        dit-lora convert --to diffusers --lora-scale $scale weak next
        mv next weak
    done
    dit-lora merge --model "$MODEL" --save-precision fp32 weak actual
    agrees "expected/$WEIGHTS" "actual/$WEIGHTS"
}

@test "an alpha tensor that contradicts the config is named" {
    edited "$FORMS/schnell-kohya.safetensors" both '.__metadata__.lora_adapter_metadata = "{\"lora_alpha\": 8}"'
    run -0 dit-lora info both
    contains "$output" "is 2, and counts in place of the 8"
}

@test "a DoRA in some layers only is not converted into one that diffusers would misread" {
    zeros plain transformer.x_embedder 128 64
    bundle partial "" "$LORAS/dev-dora-rank4.safetensors" "" plain
    refuses 1 "x_embedder" dit-lora convert --to diffusers partial converted
}

@test "embeddings in an adapter count as keys for text encoders" {
    with_tensors embeddings bundle_emb.sks.clip_l emb_params
    bundle both "" "$PLAIN" "" embeddings
    refuses 1 --transformer-only dit-lora convert --to diffusers both converted
    run -0 dit-lora convert --to diffusers --transformer-only both converted
    contains "$output" "2 keys for text encoders are left out"
}

@test "convert and merge replace no input, no file of another kind, and no folder's contents" {
    mkdir -p files/photos files/settings
    cp -rL "$MODEL" files/model
    cp -r "$PEFT" cache "$FORMS/ae.safetensors" files
    cp "$LORAS/dev-rank4.safetensors" files/a.safetensors
    cp "$LORAS/dev-rank3-alpha6.safetensors" files/b.safetensors
    echo mine | tee files/photos/notes.txt >files/settings/config.json
    merge=(dit-lora merge --model files/model)
    convert=(dit-lora convert --to diffusers --model files/model)

    leaves_alone files 2 "b.safetensors is an adapter" "${merge[@]}" files/{a,b}.safetensors
    for target in ae.safetensors cache/data.mdb; do
        leaves_alone files 2 "another kind" "${convert[@]}" files/peft "files/$target"
        leaves_alone files 2 "another kind" "${merge[@]}" --to single-file files/peft "files/$target"
    done
    for target in model/transformer/config.json model/vae/$WEIGHTS peft/{$PEFT_FILE,adapter_config.json}; do
        leaves_alone files 2 "is an input" "${convert[@]}" --overwrite files/peft "files/$target"
        leaves_alone files 2 "is an input" "${merge[@]}" --overwrite --to single-file files/peft "files/$target"
    done
    leaves_alone files 2 "is an input" "${merge[@]}" --overwrite files/peft files/model/vae
    shards=(files/model/transformer/*.safetensors)
    leaves_alone files 2 "is an input" "${merge[@]}" files/peft "${shards[0]}"
    leaves_alone files 2 "is a file" "${merge[@]}" files/peft files/cache/data.mdb
    leaves_alone files 2 notes.txt "${merge[@]}" files/peft files/photos
    leaves_alone files 2 "holds other things" "${merge[@]}" files/peft files/cache
    leaves_alone files 2 "config.json is a file of another kind" "${merge[@]}" files/peft files/settings

    "${convert[@]}" files/peft files/b.safetensors
    agrees "$ADAPTERS/peft-folded.safetensors" files/b.safetensors
    "${merge[@]}" --overwrite files/peft files/photos
    [ "$(cat files/photos/notes.txt)" = mine ]
    rm files/photos/notes.txt
    leaves_alone files 2 "is a model" "${merge[@]}" files/a.safetensors files/photos
}

@test "a training config's save_format does not make a folder of a merge's .safetensors" {
    echo '{"save_format": "diffusers"}' >shared.json
    dit-lora merge --config shared.json --model "$MODEL" "$PEFT" merged.safetensors
    [ -f merged.safetensors ]
}

@test "convert and merge pass on no paths and no folders' names" {
    cp -rL "$MODEL" model
    jq '._name_or_path = "/home/alice/flux"' "$MODEL/transformer/config.json" >model/transformer/config.json
    edited "$LORAS/dev-rank4.safetensors" told '.__metadata__ += {ss_sd_model_name: "C:\\Users\\alice\\flux.sft",
        ss_dataset_dirs: "{\"10_alice\": 1}", ot_config: "{\"dir\": \"/data/alice\"}", argv: "/home/alice/train.py",
        ss_tag_frequency: "{\"1\": {\"sks\": 1}}", "modelspec.author": "Bear", ss_seed: "7"}'
    run -0 dit-lora convert --to kohya told converted
    contains "$output" ss_dataset_dirs
    dit-lora merge --model model told merged
    train --model model --model-type full --max-train-steps 1
    run -1 grep -r alice converted merged output/transformer
    header converted | jq -e '.__metadata__ | .ss_sd_model_name == "flux.sft" and .ss_seed == "7" and .ss_tag_frequency'
    header "merged/$WEIGHTS" | jq -e '.__metadata__ | ."modelspec.author" == "Bear" and .ss_tag_frequency == null'
}

@test "info escapes every character that could steer a terminal" {
    edited "$PLAIN" noisy '.__metadata__ = {"modelspec.trigger_phrase": "é\u009b2J\u007f\u202eb", ss_steps: "熊"}'
    run -0 dit-lora info noisy
    contains "$output" '"é\u009B2J\u007F\u202Eb"'
    contains "$output" ' 熊'
}

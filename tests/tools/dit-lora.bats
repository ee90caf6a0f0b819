#!/usr/bin/env bats
# Adapters in others' layouts, dit-lora, and what a run delivers. diffusers made the *-converted files.
# shellcheck disable=SC2154 # bats sets the variables

load helpers
load training
load tensor-files

SCHNELL=$ROOT/tests/data/random-schnell
SD35=$ROOT/tests/data/random-sd35-medium
KOHYA=$FORMS/schnell-kohya.safetensors
SHORT=(--max-train-steps 2 --rank 8 --lora-alpha 2 --learning-rate 0.01 --mixed-precision no)

# draw DUMP TARGET FLAG...
draw() {
    dit-validate --device cpu --threads 1 --quiet --mixed-precision no --validation-resolution 32 \
        --validation-num-inference-steps 2 --dump "$@" >/dev/null
}

# draw_model DUMP MODEL
draw_model() {
    draw "$1" "$LORAS/dev-rank4.safetensors" --lora-scale 0 --model "$2" --vae "$MODEL"
}

differs() {
    run -1 "$TEST_BIN/parity-compare" full "$1" "$2"
    contains "$output" "is off by"
}

# describes FILE CONDITION
describes() {
    dit-lora info "$1" --json | jq -e "$2"
}

keys() {
    header "$1" | jq -r 'del(.__metadata__) | keys[]'
}

use_sd35() {
    rm -r cache
    bucket
    dit-vae-encode --model "$SD35" --device cpu --threads 1 --quiet >/dev/null
    dit-text-encode --max-sequence-length 8 --validation-prompt red --device cpu --threads 1 --quiet &>/dev/null
}

@test "kohya's and XLabs' adapters draw and train as diffusers' conversions of them do" {
    for layout in kohya xlabs; do
        for name in $layout $layout-converted; do
            draw "$name.picture" "$FORMS/schnell-$name.safetensors" --model "$SCHNELL"
            train --model "$SCHNELL" --init-lora "$FORMS/schnell-$name.safetensors" --max-train-steps 1 \
                --mixed-precision no --output-dir "$name"
        done
        agrees $layout-converted.picture $layout.picture
        jq -se '(.[0].loss / .[1].loss - 1 | fabs) < 1e-5' $layout{,-converted}/metrics.jsonl
    done
    differs kohya.picture xlabs.picture
    describes kohya '.rank == 8 and .settings.lora_target == "ai-toolkit"'
}

@test "other trainers' spellings of a key mean the same" {
    file=$LORAS/schnell-rank8.safetensors
    dit-lora convert --to diffusers "$file" expected
    while read -r rename; do
        edited "$file" spelled "with_entries(.key |= ($rename))"
        dit-lora convert --to diffusers spelled actual
        agrees expected actual
    done <<'END'
sub("^transformer"; "base_model.model")
sub("^transformer."; "") | sub(".weight$"; ".default.weight")
gsub("\\."; "_") | "lora_" + sub("_lora_A_weight"; ".lora_down.weight") | sub("_lora_B_weight"; ".lora_up.weight")
END
}

@test "info describes each layout, and shows a file's text as text" {
    describes "$KOHYA" '[.layout, .kind, .family, .rank, .alpha, .dtype] == ["kohya", "lora", "FLUX.1", 8, 2, "bf16"]'
    describes "$FORMS/schnell-xlabs.safetensors" '[.layout, .rank, .alpha, .layers] == ["xlabs", 4, 4, 12]'
    describes "$LORAS/dev-rank3-alpha6.safetensors" '[.layout, .rank, .alpha] == ["diffusers", 3, 6]'
    describes "$LORAS/dev-dora-rank4.safetensors" '.kind == "dora"'
    edited "$KOHYA" noisy '.__metadata__ = {"modelspec.trigger_phrase": "a\u001b[2J\nb", "comment": "\u0000"}'
    run -0 dit-lora info noisy
    contains "$output" '"a\u001B[2J\nb"'
}

@test "convert keeps the strength and the number type, there and back" {
    draw expected "$KOHYA" --model "$SCHNELL"
    dit-lora convert --to diffusers "$KOHYA" plain.safetensors
    dit-lora convert --to kohya plain.safetensors new/again.safetensors
    for file in plain.safetensors new/again.safetensors; do
        [ "$(tensor_types $file)" = BF16 ]
        draw actual $file --model "$SCHNELL"
        agrees expected actual
    done
    [ "$(keys new/again.safetensors)" = "$(keys "$KOHYA")" ]
    [ "$(keys plain.safetensors)" = "$(keys "$FORMS/schnell-kohya-converted.safetensors")" ]
    describes new/again.safetensors '.rank == 8'
}

@test "rank 8 with alpha 2 has one strength in every layout, whether a loader reads alpha or not" {
    train "${SHORT[@]}" --output-dir plain
    train "${SHORT[@]}" --output-dir kohya --save-format kohya
    edited "plain/$RESULT" bare.safetensors 'del(.__metadata__)'
    describes kohya '.layout == "kohya" and .alpha == .rank'
    draw expected plain
    for target in kohya bare.safetensors; do
        draw actual $target
        agrees expected actual
    done
    draw stronger plain --lora-scale 4
    differs expected stronger
    dit-lora convert --to diffusers kohya back
    agrees "plain/$RESULT" back
}

# As comfy/lora.py, flux_to_diffusers and mmdit_to_diffusers of ComfyUI 0.3.64 have them.
@test "each key of a default result is one that ComfyUI maps" {
    joint='attn\.(to_[qkv]|add_[qkv]_proj|to_out\.0|to_add_out)|ff(_context)?\.net\.(0\.proj|2)'
    single='single_transformer_blocks\.[0-9]+\.(attn\.to_[qkv]|proj_mlp|proj_out)'
    train --max-train-steps 1 --output-dir flux
    [ "$(keys "flux/$RESULT" | wc -l)" = 68 ]
    run -1 grep -Evx "transformer\.(transformer_blocks\.[0-9]+\.($joint)|$single)\.lora_[AB]\.weight" <(keys "flux/$RESULT")
    use_sd35
    train --max-train-steps 1 --output-dir sd3
    [ "$(keys "sd3/$RESULT" | wc -l)" = 82 ]
    run -1 grep -Evx "transformer\.transformer_blocks\.[0-9]+\.($joint|attn2\.to_([qkv]|out\.0))\.lora_[AB]\.weight" \
        <(keys "sd3/$RESULT")
}

@test "SD3's adapter in kohya's layout draws the same, with its last modulation's halves swapped back" {
    use_sd35
    train "${SHORT[@]}" --lora-target ai-toolkit
    run -0 dit-lora convert --to kohya output kohya.safetensors
    contains "$output" "diffusers does not"
    keys kohya.safetensors | grep -qx lora_unet_joint_blocks_2_context_block_adaLN_modulation_1.alpha
    draw expected output
    draw actual kohya.safetensors
    agrees expected actual
}

@test "a merge of nothing is the publisher's file" {
    dit-lora merge --model "$SCHNELL" --lora-scale 0 "$KOHYA" flux.safetensors
    agrees "$FORMS/flux1-schnell.safetensors" flux.safetensors
    dit-lora merge --model "$SD35" --lora-scale 0 "$LORAS/sd35-medium-rank4.safetensors" sd3.safetensors
    agrees "$FORMS/sd3.5_medium.safetensors" sd3.safetensors
}

@test "a merged LoRA or DoRA draws as the adapter does, from a folder or a file" {
    for name in rank3-alpha6 dora-rank4; do
        adapter=$LORAS/dev-$name.safetensors
        draw expected "$adapter"
        for merged in $name $name.safetensors; do
            dit-lora merge --model "$MODEL" --save-precision fp32 "$adapter" "$merged"
        done
        draw folder $name
        agrees expected folder
        draw_model file $name.safetensors
        agrees expected file
    done
}

@test "--save-format single-file adds the whole model, also to a finished run, and overwrites nobody's file" {
    train "${SHORT[@]}" --use-dora
    train "${SHORT[@]}" --use-dora --save-format single-file --save-precision fp32
    dit-lora merge --model "$MODEL" --save-precision fp32 output merged.safetensors
    same_tensors merged.safetensors output/output.safetensors
    [ "$(metadata output/output.safetensors modelspec.architecture)" = flux-1-dev ]

    full=(--model-type full --max-train-steps 1 --save-format single-file --output-dir full)
    mkdir full
    cp "$KOHYA" full/full.safetensors
    touch full/.lock
    leaves_alone full 2 "would overwrite full/full.safetensors" train "${full[@]}" --output-name full
    train "${full[@]}" --output-name tuned --learning-rate 1e-3
    draw expected full
    draw_model actual full/tuned.safetensors
    agrees expected actual
}

@test "a finished run takes another layout when asked" {
    train "${SHORT[@]}" --use-ema
    cp "output/$RESULT" first
    train "${SHORT[@]}" --use-ema --save-format kohya
    describes output '.layout == "kohya" and .steps == "2"'
    describes output/pytorch_lora_weights_ema.safetensors '.layout == "kohya"'
    train "${SHORT[@]}" --use-ema
    cmp first "output/$RESULT"
}

@test "a DoRA run says that ComfyUI needs the merged model, and kohya's layout refuses one" {
    run -0 dit-train --device cpu --threads 1 --max-train-steps 1 --use-dora
    contains "$output" "ComfyUI needs a DoRA as a merged model"
    refuses 2 "single-file for ComfyUI" train --use-dora --save-format kohya --output-dir other
    refuses 1 "dit-lora merge" dit-lora convert --to kohya output dora.safetensors
    [ ! -e other ]
    [ ! -e dora.safetensors ]
}

@test "the result and its card record the base model, trigger word and settings, and users' text stays text" {
    trigger='<b>"sks": [x](y)'
    bucket --trigger-word "$trigger"
    dit-text-encode --device cpu --threads 1 --quiet &>/dev/null
    mkdir output
    echo mine >output/README.md
    train "${SHORT[@]}"
    dit-lora info output --json | jq -e --arg trigger "$trigger" '.base_model == "random-dev" and .steps == "2" and
        .trigger_word == $trigger and .architecture == "flux-1-dev/lora" and
        (.settings | [.lora_rank, .lora_alpha, .learning_rate, .resolution] == [8, 2, 0.01, [64]])'
    [ "$(cat output/README.md)" = mine ]
    card=$(cat output/model-card.md)
    contains "$card" 'instance_prompt: "<b>\"sks\": [x](y)"'
    contains "$card" 'prompt: &#60;b&#62;"sks": &#91;x&#93;(y)'
    contains "$card" "A LoRA for random-dev."
    contains "$card" "| learning_rate | 0.01 |"
    run -1 grep -F "$ROOT" output/model-card.md <(header "output/$RESULT")
}

@test "an adapter with a key renamed, or of another family, is refused by each tool, naming the keys" {
    edited "$KOHYA" renamed 'with_entries(.key |= sub("img_mlp_0.lora_up"; "img_mlp_9.lora_up"))'
    cp "$LORAS/sd35-medium-rank4.safetensors" sd3
    while read -r file key; do
        refuses 1 "$key" train --model "$SCHNELL" --init-lora "$file"
        refuses 1 "$key" draw picture "$file" --model "$SCHNELL"
        refuses 1 "$key" dit-lora merge --model "$SCHNELL" "$file" merged
    done <<'END'
renamed lora_unet_double_blocks_0_img_mlp_9.lora_up.weight
sd3 transformer.transformer_blocks.0.attn.
END
    refuses 1 img_mlp_9 dit-lora convert --to diffusers renamed converted
    refuses 1 "are for FLUX.1, and the model is SD3" dit-lora convert --to kohya --model sd3-medium "$KOHYA" converted
    with_tensors lokr lycoris_transformer_blocks_0_attn_to_q.lokr_w1
    refuses 1 LoKr dit-lora info lokr
    with_tensors sdxl lora_unet_input_blocks_4_1_proj_in.lora_down.weight
    refuses 1 SDXL dit-lora info sdxl
    refuses 1 "is a whole model" dit-lora info "$FORMS/flux1-schnell.safetensors"
    for path in output picture merged converted; do
        [ ! -e $path ]
    done
}

@test "keys for text encoders are never dropped unasked" {
    with_tensors encoder lora_te1_text_model_encoder_layers_0_mlp_fc1.lora_{down,up}.weight
    bundle both "" "$KOHYA" "" encoder
    describes both '.text_encoder_keys == 2'
    refuses 1 --transformer-only train --model "$SCHNELL" --init-lora both
    refuses 1 --transformer-only dit-lora convert --to diffusers both actual
    dit-lora convert --to diffusers --transformer-only both actual
    dit-lora convert --to diffusers "$KOHYA" expected
    cmp expected actual
}

@test "dit-lora overwrites no input and no model, and names a wrong use" {
    mkdir files
    cp "$KOHYA" "$FORMS/flux1-schnell.safetensors" files
    cp -rL "$SCHNELL" files/model
    adapter=files/schnell-kohya.safetensors single=files/flux1-schnell.safetensors
    leaves_alone files 2 "is an input" dit-lora convert --to diffusers $adapter ./$adapter
    leaves_alone files 2 "is an input" dit-lora merge --model $single $adapter $single
    leaves_alone files 2 "already holds a model" dit-lora merge --model $single $adapter files/model
    # A merge that was cut off before its config can be run again, but never over its own input.
    dit-lora merge --model $single $adapter merged
    rm merged/config.json
    dit-lora merge --model $single $adapter merged
    [ -s merged/config.json ]
    leaves_alone merged 2 "is an input" dit-lora merge --model merged $adapter merged
    leaves_alone files 2 "is a folder" dit-lora convert --to kohya $adapter files
    refuses 2 "--to diffusers or --to kohya" dit-lora convert $adapter out
    refuses 2 "give --model" dit-lora merge $adapter out
    refuses 2 "no command" dit-lora inspect $adapter
    refuses 2 "info takes one file" dit-lora info
}

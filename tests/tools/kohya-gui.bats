#!/usr/bin/env bats
# The JSON that kohya's GUI saves. What each field should become is read from its train_model functions.

load helpers
load kohya

LORA='LoRA_type: "Flux1", flux1_checkbox: true, sd3_checkbox: false, sdxl: false, text_encoder_lr: 0, network_dim: 2,
    unet_lr: 0.001, learning_rate: 0.5, model_prediction_type: "raw"'

# fields FIELDS...: writes c.json from objects in jq's syntax, of which later ones win.
fields() {
    local all='{pretrained_model_name_or_path: "model", mixed_precision: "no", max_resolution: "32,32"}' more
    for more; do all+=" + {$more}"; done
    jq -n "$all" >c.json
}

@test "the LoRA tab drives the five tools, for its epochs and with the prompts that it holds" {
    fields "$LORA" 'train_data_dir: "img", output_dir: "output", epoch: 2, max_train_steps: 0, max_train_epochs: 0,
        lr_scheduler: "linear", lr_warmup: 25, lr_warmup_steps: 0, seed: 0, optimizer: "AdamW8bit",
        optimizer_args: "weight_decay=0.1 betas=.8,.95", apply_t5_attn_mask: true, t5xxl_max_token_length: 16,
        max_resolution: "64,64", bucket_reso_steps: 16, save_every_n_epochs: 0, vae: "for-another-model",
        sd3_t5xxl: "likewise", weighting_scheme: "logit_normal", anima_vae: "", reg_data_dir: "", conv_dim: 1,
        sample_prompts: "a --w 32 --h 16 --s 1\n# no prompt\nb --w 16 --h 16 --s 1"'
    drive c.json
    jq -se 'length == 2 and all(.repeats == 2)' samples
    jq -se 'map(.lr * 6000 | round) == [0, 3, 6, 5, 4, 3, 2, 1]' output/metrics.jsonl
    resolved '.optimizer == "adamw8bit" and .adam_beta1 == 0.8 and .adam_weight_decay == 0.1 and .seed == 42
        and .timestep_sampling == "uniform" and .save_precision == "fp16"'
    dit-cache stat --json | grep -q '"text_masked": true'
    [ "$(wc -l <pictures)" = 4 ]
    [ "$(od -An -j16 -N8 -tu1 "$(head -n 1 pictures)" | tr -s ' ')" = " 0 0 0 32 0 0 0 16" ]
    grep "taking the GUI's defaults" train.log | grep -q save_precision=fp16
}

@test "the shared example drives the five tools" {
    need_shared
    cp "$SHARED/data/user-configs/kohya-gui.json" .
    ln -sfn "$ROOT/tests/data/random-schnell" model
    drive kohya-gui.json
    resolved '.max_train_steps == 8 and .lr_warmup_ratio == 0.1 and .base_model_precision == "fp8"'
}

@test "only the fields of the chosen type of adapter count" {
    prepare random-dev
    local others='factor: 4, dora_wd: false, LyCORIS_preset: "full", img_attn_dim: "0", txt_attn_dim: "", single_dim: "0",
        single_mod_dim: "3", train_double_block_indices: "none", train_single_block_indices: "1", ggpo_beta: 0.01,
        train_lora_ggpo: false, block_dims: "1,2", loraplus_lr_ratio: 4, rank_dropout: 0, use_scalar: false'
    fields "$LORA" "$others" 'train_blocks: "double", train_norm: true, guidance_scale: 0'
    train c.json
    [ "$(ranks)" = single_transformer_blocks.1.norm.linear=3 ]
    resolved '.loraplus_ratio == 4 and .guidance_scale == 3.5 and (.use_lokr | not)'
    grep -q 'train_blocks has no effect' train.log
    grep -q 'guidance_scale has no effect at 0' train.log

    fields "$LORA" "$others" 'LoRA_type: "LyCORIS/LoKr"'
    train c.json
    resolved '.use_lokr and .lokr_factor == 4 and .lora_target == "ai-toolkit"'

    fields "$LORA" "$others" 'additional_parameters: "--network_args \"train_blocks=double\" --unet_lr=2e-3 --fp8_base"'
    train c.json
    [[ $(ranks) == transformer_blocks.0.attn.add_k_proj=2* ]]
    resolved '.learning_rate == 0.002 and .base_model_precision == "fp8" and .loraplus_ratio == 1'
}

@test "SD3 takes its own fields, in the LoRA tab and the DreamBooth tab" {
    prepare random-sd3
    local sd3='sd3_checkbox: true, flux1_checkbox: false, logit_mean: 0.5, timestep_sampling: "sigmoid", ae: "absent",
        min_timestep: 100, max_timestep: 1000, apply_t5_attn_mask: true, guidance_scale: 3.5'
    fields "$LORA" "$sd3" 'LoRA_type: "Standard", clip_l: "absent", sd3_clip_l: "", train_t5xxl: true'
    train c.json
    resolved '.model_type == "lora" and .timestep_sampling == "logit_normal" and .logit_mean == -0.5 and .min_sigma == 0.1'
    fields "$sd3" 'flux1_clip_l: "absent", fp8_base: true, learning_rate_te: 0.1'
    train c.json
    resolved '.model_type == "full" and .learning_rate == 1e-5 and .lr_scheduler == "cosine"'
}

@test "the fine-tune tab takes a plain folder with its repeats, or the table that it was told is there" {
    local tab='flux1_checkbox: true, image_folder: "img/2_shape", dataset_repeats: 3, train_dir: "meta", batch_size: "8",
        caption_metadata_filename: "cap.json", train_text_encoder: true, max_resolution: "64,64", bucket_reso_steps: 16'
    fields "$tab" 'create_caption: true'
    dit-bucket --config c.json --json | jq -se --rawfile own img/2_shape/square-0.txt \
        'all(.repeats == 3) and .[0].caption == ($own | rtrimstr("\n"))'
    run -0 dit-train --config c.json --plan --device cpu
    contains "$output" "text encoders are not trained by this option"
    mkdir meta
    echo '{"square-0": {"caption": "listed"}, "square-1": {"caption": "listed"}}' >meta/cap.json
    fields "$tab" 'create_caption: false'
    dit-bucket --config c.json --json | jq -se 'all(.repeats == 3 and .caption == "listed")'
}

@test "a preset with no model on the disk is planned for the family that it states" {
    fields "$LORA" 'pretrained_model_name_or_path: "put the path here", ae: "C:/ae.sft"'
    run -0 dit-train --config c.json --plan --gpu h200
    contains "$output" "the plan is for flux1-dev"
}

@test "what the GUI would train otherwise is refused by name" {
    local more part
    while IFS='|' read -r more part; do
        fields "$LORA" "$more"
        refused c.json "$part"
    done <<'END'
text_encoder_lr: 0.0001|set it to 0, and use a trigger word
LoRA_type: "LyCORIS/LoHa"|LoRA_type = LyCORIS/LoHa is not supported
LoRA_type: "LyCORIS/LoKr", use_scalar: true|use_scalar is not supported
LoRA_type: "Standard", flux1_checkbox: false|neither FLUX.1 nor SD3
LoRA_type: "Standard", sd3_checkbox: true, flux1_checkbox: false, train_text_encoder: true|train_text_encoder = true is not
token_string: "sks"|textual inversions are not trained
sdxl: true|sdxl = true is not supported
model_type: "chroma"|model_type = chroma
train_lora_ggpo: true, ggpo_beta: 0.01|ggpo_beta is not supported
rank_dropout: 0.1|rank_dropout is not supported
additional_parameters: "color_aug"|must start with a flag
additional_parameters: "--color_aug"|color_aug = true is not supported
netwrok_dim: 4|unknown option --netwrok_dim
END
}

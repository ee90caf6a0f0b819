#!/usr/bin/env bats
# The network_module and network_args of kohya's sd-scripts. What each should give is read from its networks/.

load helpers
load kohya

# config MODULE [LINE]...
config() {
    printf '%s\n' "network_module = '$1'" 'network_train_unet_only = true' 'model_prediction_type = "raw"' \
        'pretrained_model_name_or_path = "model"' "${@:2}" >c.toml
}

@test "each part of a block takes its own rank, and a matching expression goes before the blocks' numbers" {
    prepare random-dev
    config networks.lora_flux 'network_dim = 2' 'network_args = ["img_attn_dim=0", "txt_attn_dim=0", "img_mlp_dim=3",
        "txt_mlp_dim=0", "img_mod_dim=0", "single_dim=0", "train_double_block_indices=1", "in_dims=[5,0,0,0,0]",
        "train_single_block_indices=0", "network_reg_dims=single_blocks_1_linear(2|3)=6, blocks_0_txt_attn_qkv$=1"]'
    train c.toml --save-format diffusers # kohya's layout pads every layer to one rank
    [ "$(ranks)" = "$(echo single_transformer_blocks.{0.norm.linear=2,1.proj_out=6} \
        transformer_blocks.0.attn.add_{k,q,v}_proj=1 transformer_blocks.1.{ff.net.{0.proj,2}=3,norm1_context.linear=2} \
        x_embedder=5)" ]
}

@test "SD3's parts and embedders take their ranks, and its timesteps a range" {
    prepare random-sd3
    config networks.lora_sd3 'min_timestep = 200' 'max_timestep = 700' 'network_args = ["context_attn_dim=0",
        "context_mlp_dim=0", "context_mod_dim=0", "x_attn_dim=0", "x_mod_dim=2", "train_block_indices=0",
        "emb_dims=[1,0,3,0,0,5]"]'
    train c.toml --save-format diffusers
    [ "$(ranks)" = "$(echo context_embedder=1 pos_embed.proj=3 proj_out=5 \
        transformer_blocks.0.{ff.net.{0.proj,2}=4,norm1.linear=2})" ]
    resolved '.min_sigma == 0.2 and .max_sigma == 0.7'
}

@test "network_reg_lrs gives the first matching rate, and the transformer's LoRA+ ratio wins" {
    prepare random-dev
    # Adam's first step moves each element of B, which starts at 0, by its rate.
    printf '%s\n' 'python flux_train_network.py --config_file base --learning_rate 1e-3 --max_grad_norm 0 '\
'--network_args "network_reg_lrs=1_img_mlp_2=0,img_mlp_2=5e-3,nothing=1e-3" loraplus_lr_ratio=9 loraplus_unet_lr_ratio=2' >c.sh
    config networks.lora_flux 'learning_rate = 7e-3' '[more]' 'network_alpha = 0' "optimizer_args = ['eps=1e-20']"
    mv c.toml base.toml
    train c.sh --save-format diffusers
    grep -q "'nothing' matches no layer" train.log
    local file=output/pytorch_lora_weights.safetensors
    first_of_b() {
        local at
        at=$(header $file | jq ".[\"transformer.transformer_blocks.$1.lora_B.weight\"].data_offsets[0]")
        od -An -tf4 -N4 -j $((8 + $(od -An -N4 -tu4 $file) + at)) $file | jq 'fabs * 1e4 | round'
    }
    [ "$(first_of_b 0.ff.net.2) $(first_of_b 1.ff.net.2) $(first_of_b 0.attn.to_v)" = "100 0 20" ]
    dit-lora info $file --json | jq -e '.alpha == .rank'
}

@test "LyCORIS's and sd-scripts' own LoKr are trained, and LoRA+ does nothing to them" {
    prepare random-dev
    config lycoris.kohya 'network_args = ["algo=lokr", "factor=4", "preset=attn-mlp", "full_matrix=True", "conv_dim=8",
        "use_tucker=True", "rank_dropout=0.0", "loraplus_lr_ratio=4"]'
    train c.toml
    resolved '.use_lokr and .lokr_factor == 4 and .lokr_full_matrix and .lora_target == "ai-toolkit" and .loraplus_ratio == 1'
    grep -q 'loraplus_lr_ratio has no effect on a LoKr' train.log
    config networks.lokr 'network_args = "factor=8"' 'network_dim = 100000' 'optimizer_type = "prodigyopt.Prodigy"' 'learning_rate = 1' \
        'optimizer_args = ["d_coef=2"]'
    train c.toml
    resolved '.use_lokr and .lokr_factor == 8 and .lokr_full_matrix and .optimizer == "prodigy" and .prodigy_d_coef == 2'
    config lycoris.kohya 'network_args = ["dora_wd=True", "factor=4"]'
    train c.toml
    resolved '.use_dora and (.use_lokr | not)'
}

@test "tag dropout and the separator of kept tags hold in a config and in a dataset TOML" {
    echo 'sks, dog ||| red, blue, green' | tee img/2_shape/square-0.txt >img/2_shape/square-1.txt
    local captions=('caption_tag_dropout_rate = 1.0' 'keep_tokens_separator = "|||"' 'caption_extension = ".txt"' 'resolution = 64')
    config networks.lora_flux 'train_data_dir = "img"' "${captions[@]}"
    printf '%s\n' '[[datasets]]' "${captions[@]}" '[[datasets.subsets]]' 'image_dir = "img/2_shape"' >d.toml
    local source
    for source in --config=c.toml d.toml; do
        dit-bucket "$source" --json | jq -se 'length == 2 and all(.captions // [.caption] | index("sks, dog"))'
    done
}

@test "what a network would do otherwise is refused by name" {
    local module arguments part
    while IFS='|' read -r module arguments part; do
        config "$module" "network_args = [$arguments]"
        refused c.toml "$part"
    done <<'END'
lycoris.kohya|"algo=loha"|algo = loha is not supported
lycoris.kohya|"algo=lokr", "decompose_both=True"|network_args: decompose_both is not supported
lycoris.kohya|"preset=attn-only"|preset = attn-only
lycoris.kohya|"dora_wd=True", "wd_on_output=False"|wd_on_output=False
lycoris.kohya|"img_mlp_dim=0"|network_args: img_mlp_dim is not supported
networks.loha||set it to networks.lora_flux or networks.lora_sd3, or to networks.lokr
networks.lora_sd3|"network_reg_dims=a=1"|network_args: network_reg_dims is not supported
networks.lora_flux|"network_reg_dims=(=1"|network_reg_dims: '(': a regular expression failed
networks.lora_flux|"network_reg_dims=mlp=1.5"|takes whole numbers as ranks, not '1.5'
networks.lora_flux|"network_reg_lrs=mlp"|takes PATTERN=NUMBER
networks.lora_flux|"network_reg_dims=.=0"|leave no layer to train
networks.lora_flux|"in_dims=[1,2]"|in_dims takes 5 ranks
END
}

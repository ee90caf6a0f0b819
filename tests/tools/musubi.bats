#!/usr/bin/env bats
# musubi-tuner's commands and dataset TOML. What each should become is read from its source.

load helpers
load kohya

# launch SCRIPT [FLAG]...: writes c.sh.
launch() {
    echo "accelerate launch --mixed_precision no src/musubi_tuner/$1 --dit model ${*:2}" >c.sh
}

# dataset LINE...: writes d.toml.
dataset() {
    printf '%s\n' '[general]' 'resolution = [64, 64]' 'caption_extension = ".txt"' '[[datasets]]' "$@" >d.toml
}

@test "a script that caches and trains drives the five tools, with musubi-tuner's defaults" {
    ln -sfn "$ROOT/tests/data/random-z-image" model
    dataset 'image_directory = "img/2_shape"' 'cache_directory = "latents"' 'batch_size = 2' 'num_repeats = 3'
    echo 'a shape --n blurry --w 32 --h 32 --f 1 --fs 3 --s 2 --l 4' >prompts.txt
    cat >c.sh <<'END'
python zimage_cache_latents.py --dataset_config d.toml --vae model/vae --skip_existing
python zimage_cache_text_encoder_outputs.py --dataset_config d.toml --batch_size 16 --fp8_llm
accelerate launch --mixed_precision no zimage_train_network.py --dit model --config_file run --max_train_epochs 1
END
    printf '%s\n' 'network_module = "musubi_tuner.networks.lora_zimage"' 'max_train_epochs = 9' 'sample_prompts = "prompts.txt"' \
        '[more]' 'optimizer_type = "adamw"' 'fp8_base = true' 'fp8_scaled = true' 'sdpa = true' >run.toml
    drive c.sh
    jq -se 'all(.bucket == [64, 64] and .repeats == 3)' samples
    resolved '.max_train_steps == 3 and .train_batch_size == 2 and .lora_rank == 4 and .lora_alpha == 1
        and .timestep_sampling == "uniform" and .training_shift == 1 and .base_model_precision == "fp8"
        and .mixed_precision == "no"'
    [ "$(ranks)" = "$(echo layers.{0,1}.{attention.to_{k,out.0,q,v},feed_forward.w{1,2,3}}=4)" ]
    run -1 grep -e 'another script' -e CLIP train.log
    grep -q 'that less 1' validate.log
}

@test "exclude_patterns and include_patterns match whole names, as musubi-tuner's model has them" {
    prepare random-z-image
    launch zimage_train_network.py --network_args "\"exclude_patterns=[r'layers\.\d.*', 'to_q']\"" \
        "\"include_patterns=['layers\.1\..*to_[q]', 'noise_refiner.0.adaLN_modulation.0']\""
    train c.sh
    [ "$(ranks)" = "layers.1.attention.to_q=4 noise_refiner.0.adaLN_modulation.0=4" ]
    grep -q "'to_q' matches no layer" train.log
}

@test "Kontext's modulations are left out, until a LoRA has exclusions of its own" {
    prepare random-kontext
    local blocks="\"exclude_patterns=['double.*', '.*\.1\..*', '.*linear1']\""
    launch flux_kontext_train_network.py --network_module networks.lora_flux --guidance_scale 3
    train c.sh
    [[ $(ranks) == *proj_mlp* && $(ranks) != *norm* ]]
    resolved '.guidance_scale == 1'
    launch flux_kontext_train_network.py --network_module networks.lora_flux --network_args "$blocks" loraplus_lr_ratio=4
    train c.sh
    [ "$(ranks)" = "$(echo single_transformer_blocks.0.{norm.linear,proj_out}=4)" ]
    resolved '.loraplus_ratio == 4'
    launch flux_kontext_train_network.py --network_module networks.lokr --network_args "$blocks" factor=4
    train c.sh
    header output/pytorch_lora_weights.safetensors | jq -e '[keys[] | select(endswith("lokr_w1"))] | length == 1'
}

@test "Krea 2 adapts every linear layer" {
    prepare random-krea2
    launch krea2_train_network.py --timestep_sampling krea2_shift
    train c.sh
    # Eight in each of four blocks, and eight outside them.
    [ "$(ranks | wc -w)" = 40 ]
    resolved '.timestep_sampling == "flux_shift" and .max_image_seq_len == 6400'
    launch krea2_train_network.py --network_args "\"exclude_patterns=['.*blocks.*', 't.*mlp\..*', 'first']\""
    train c.sh
    [ "$(ranks)" = "final_layer.linear=4 text_fusion.projector=4 time_mod_proj=4" ]
}

@test "each way of drawing noise levels keeps its meaning" {
    prepare random-klein
    local flags filter
    while IFS='|' read -r flags filter; do
        launch flux_2_train_network.py --model_version klein-base-4b "$flags"
        train c.sh
        resolved "$filter"
    done <<'END'
--timestep_sampling flux2_shift --weighting_scheme cosmap|.timestep_sampling == "flux_shift" and .max_image_seq_len == 4096 and .loss_weighting == "cosmap"
--timestep_sampling flux_shift|.base_image_seq_len == 1024 and .max_image_seq_len == 16384
--timestep_sampling shift --min_timestep 100 --max_timestep 600 --preserve_distribution_shape|.discrete_flow_shift == 1 and .min_sigma == 0.1 and .max_sigma == 0.6 and .preserve_distribution_shape
--weighting_scheme logit_normal --discrete_flow_shift 3 --min_timestep 100 --max_timestep 600|.timestep_sampling == "logit_normal" and .training_shift == 1 and .min_sigma == 0.4 and .max_sigma == 0.9
--timestep_sampling logsnr --logit_mean -6|.timestep_sampling == "logit_normal" and .logit_mean == -3 and .logit_std == 0.5
END
}

@test "base_weights is on in training only, and the script without a network trains every weight" {
    prepare random-z-image
    launch zimage_train_network.py --base_weights "$ROOT/tests/data/loras/z-image-assistant-rank2.safetensors"
    train c.sh
    resolved '.assistant_lora | endswith("rank2.safetensors")'
    launch zimage_train.py --optimizer_type adafactor --optimizer_args relative_step=False scale_parameter=False
    train c.sh
    resolved '.model_type == "full"'
}

@test "a folder's images need captions, and take their numbered control images in order" {
    mkdir control
    local image=img/2_shape/square-0.png name
    cp "$ROOT/tests/data/images/square/square-0.png" img/2_shape/bare.png
    cp "$ROOT"/tests/data/images/tall/tall-0.png img/2_shape/square-0_1.png
    echo another >img/2_shape/square-0_1.txt
    for name in square-0_10 square-0_2 square-0 square-0_1 square-1_0000; do cp $image control/$name.png; done
    dataset 'image_directory = "img/2_shape"' 'control_directory = "control"'
    run -0 --separate-stderr dit-bucket d.toml --json --minimum-image-size 16
    jq -se 'map(select(.references) | [.references[] | split("/")[-1]]) == [["square-0.png", "square-0_2.png", "square-0_10.png"], ["square-0_1.png"],
        ["square-1_0000.png"]]' <<<"$output"
    # shellcheck disable=SC2154 # bats sets it
    contains "$stderr" "bare.png"
}

@test "a JSONL table names images and control images wherever they lie" {
    mkdir lists
    local data=$ROOT/tests/data/images
    cp "$data/tall/tall-0.png" lists/beside.png
    jq -nc --arg data "$data" '{image_path: "img/2_shape/square-0.png", caption: "one", control_path: "beside.png"},
        {image_path: "\($data)/square/square-1.png", caption: "two", control_path_0010: "beside.png",
        control_path_2: "\($data)/square/square-1.png"}, {image_path: "beside.png", caption: "three"}' >lists/all.jsonl
    dataset 'image_jsonl_file = "lists/all.jsonl"'
    dit-bucket d.toml --json --minimum-image-size 16 | jq -se 'map([.caption, (.references // [] | .[] | split("/")[-1])]) | sort
        == [["one", "beside.png"], ["three"], ["two", "square-1.png", "beside.png"]]'
    echo '{"image_path": "beside.png", "caption": "a", "control_path": "beside.png"}' >>lists/all.jsonl
    refuses 1 "line 4: beside.png comes twice" dit-bucket d.toml
}

@test "what musubi-tuner would train otherwise is refused by name" {
    local words part
    while IFS='|' read -r words part; do
        launch "$words"
        refused c.sh "$part"
    done <<'END'
wan_train_network.py|wan_train_network.py trains a model or a method that dit does not have
flux_2_train_network.py --model_version dev|only klein is trained
zimage_train_network.py --network_module networks.loha|network_module = networks.loha
zimage_train_network.py --timestep_sampling qinglong_flux|timestep_sampling = qinglong_flux
zimage_train_network.py --network_args exclude_patterns=mlp|takes a list such as
zimage_train_network.py --min_timestep 900 --max_timestep 100|min_timestep must be below max_timestep
zimage_train_network.py --base_weights a b|make one file of them
zimage_train_network.py --config_file absent|config_file: cannot read absent.toml
END
    dataset 'video_directory = "img"' 'target_frames = [1, 25]'
    refuses 2 "dataset 1: video_directory is not supported" dit-bucket d.toml
    dataset 'image_directory = "img"' 'control_resolution = [512, 512]'
    refuses 2 "control_resolution is not supported" dit-bucket d.toml
}

#!/usr/bin/env bats
# The config files of the reference data, as people bring them, through all five tools.
# shellcheck disable=SC2154 # bats sets $stderr

load helpers

PATH=$DIT_BIN:$PATH

setup() {
    need_shared
    cd "$BATS_TEST_TMPDIR" || return
    mkdir -p theirs/img
    cp "$SHARED"/data/user-configs/* theirs
    cp -r "$ROOT/tests/data/images/square" theirs/img/2_shape
    ln -s img/2_shape theirs/photos
    ln -s "$ROOT/tests/data/random-dev" theirs/model
    run_folder=theirs/output
}

# resolved FILTER: that holds of the run's options.
resolved() {
    jq -e "$1" "$run_folder/config.json"
}

# drive NAME: the five tools take that file, and nothing else but the device.
drive() {
    local cpu=(--config "theirs/$1" --device cpu --threads 1)
    dit-bucket "${cpu[@]}"
    dit-vae-encode "${cpu[@]}"
    dit-text-encode "${cpu[@]}"
    dit-train "${cpu[@]}"
    dit-validate "${cpu[@]}" >pictures
    [ -s "$(head -n 1 pictures)" ]
}

# reference NAME [FLAG FOR dit-text-encode]...: the five tools take that file, with small models under the names
# that it gives. It is for 512 px or more, and the command line only makes the run short.
reference() {
    local config=theirs/$1 snapshot=hub/models--black-forest-labs--FLUX.1-dev
    mkdir -p theirs/models "$snapshot"/{refs,snapshots}
    printf a >"$snapshot/refs/main"
    ln -s "$ROOT/tests/data/random-dev" "$snapshot/snapshots/a"
    export HF_HUB_CACHE=$PWD/hub
    local small=$ROOT/tests/data/random-schnell
    cp "$ROOT/tests/data/forms/flux1-schnell.safetensors" theirs/models/flux1-dev.safetensors
    cp "$ROOT/tests/data/forms/ae.safetensors" theirs/models
    cp "$small/text_encoder/model.safetensors" theirs/models/clip_l.safetensors
    cp "$small/text_encoder_2/model.safetensors" theirs/models/t5xxl_fp16.safetensors

    [[ $1 != kohya* ]] || echo "tokenizer = '$small'" >>"$config"
    local cpu=(--config "$config" --device cpu --threads 1) tokens=(--max-sequence-length 8)
    dit-bucket --config "$config" --resolution 64 --minimum-image-size 16
    dit-vae-encode "${cpu[@]}"
    dit-text-encode "${cpu[@]}" "${tokens[@]}" "${@:2}"
    dit-train "${cpu[@]}" "${tokens[@]}" --resolution 64 --max-train-steps 2 2>train.log
    dit-validate "${cpu[@]}" --validation-resolution 32 --validation-num-inference-steps 2 >pictures
    [ -s "$(head -n 1 pictures)" ]
}

@test "the reference SimpleTuner config drives the five tools" {
    reference simpletuner-flux-lora.json
    resolved '.base_model_precision == "fp8" and .timestep_sampling == "flux_shift" and .lora_dropout == 0.1
        and .train_batch_size == 16 and .lr_warmup_steps == 100 and .lora_target == "all+ffs"'
    grep -q 'hf upload .* example/my-lora' train.log
    [ "$(grep -c 'not needed here: .*vae_batch_size.*validation_torch_compile' train.log)" = 1 ]
}

@test "the reference kohya config drives the five tools" {
    reference kohya-flux-lora.toml --validation-prompt red
    resolved '.base_model_precision == "fp8" and .lora_alpha == 1 and .discrete_flow_shift == 3.1582
        and .optimizer == "adamw8bit" and .adam_weight_decay == 0.01 and .output_name == "subject"'
}

@test "the reference diffusers arguments drive the five tools" {
    reference diffusers-dreambooth.args
    resolved '.optimizer == "prodigy" and .lora_rank == 2 and .lora_alpha == 4 and .seed == 0'
    grep -q 'not needed here: .*use_8bit_adam' train.log
}

@test "the reference x-flux config drives the five tools" {
    reference x-flux-lora.yaml --validation-prompt red
    resolved '.lora_rank == 16 and .gradient_accumulation_steps == 2 and .lr_warmup_steps == 0'
}

@test "the reference ai-toolkit config drives the five tools" {
    drive ai-toolkit.yaml
    run_folder=theirs/output/smiley_v1
    resolved '.lora_rank == 8 and .max_train_steps == 20 and .optimizer == "adamw8bit" and .ema_decay == 0.99
        and .base_model_precision == "fp8" and .caption_dropout_probability == 0.05 and .save_precision == "fp16"'
    [ -s "$run_folder/adapters/smiley_v1-10.safetensors" ]
    grep -q 'smiley on a purple background' "$run_folder/validation/index.html"
}

@test "the reference FluxGym script drives the five tools" {
    drive fluxgym-train.sh
    run_folder=theirs/result
    resolved '.lora_rank == 4 and .learning_rate == 8e-4 and .timestep_sampling == "shift"'
}

@test "the reference file of kohya's GUI drives the five tools" {
    drive kohya-gui.json
    resolved '.lora_rank == 8 and .lr_scheduler == "cosine" and .output_name == "smiley"'
}

@test "the reference OneTrainer config is answered with commands" {
    run -2 --separate-stderr dit-train --config theirs/onetrainer.json
    contains "$stderr" "it is a config of OneTrainer"
    contains "$stderr" "--lora-rank=8 --lora-alpha=1.0 --optimizer=adamw --learning-rate=0.0003"
}

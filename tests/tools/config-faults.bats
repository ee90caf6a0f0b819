#!/usr/bin/env bats
# The first tool that reads a config file names all of its faults.
# shellcheck disable=SC2154 # bats sets the variables

load helpers
load training

names_all() {
    local part
    for part; do contains "$stderr" "$part"; done
}

@test "each tool names a config's faults at once, the later tools' too, and writes nothing" {
    printf '%s\n' 'lerning_rate: 1e-4' 'cache: new' 'optimizer: sgd' 'lora_dropout: 2' 'train_text_encoder: true' \
        'validation_resolution: 100' 'learning_rate: 0.5' 'micro_batch_size: 3' 'device: gpu0' >run.yaml
    for tool in bucket vae-encode text-encode train; do
        run -2 --separate-stderr "dit-$tool" --config run.yaml
        names_all lerning_rate "'sgd'" --lora-dropout train_text_encoder "--learning-rate 0.5" --micro-batch-size gpu0
        [ $tool = train ] || names_all "--validation-resolution 100"
        [ -z "$(sort <<<"$stderr" | uniq -d)" ]
    done
    [ ! -e new ]
}

@test "a fault that several tools find is named once" {
    echo 'cache = [1, 2]' >run.toml
    run -2 --separate-stderr dit-bucket --config run.toml
    [ "$(grep -c "takes one plain value" <<<"$stderr")" = 1 ]
}

@test "dit-bucket names the faults of a config's dataset description along with the config's own" {
    printf '%s\n' 'dataset_config = "d.toml"' 'network_dropout = 0.1' >run.toml
    printf '%s\n' '[[datasets]]' '[[datasets.subsets]]' 'image_dir = "photos"' 'color_aug = true' >d.toml
    run -2 --separate-stderr dit-bucket --config run.toml
    names_all network_dropout color_aug
}

@test "a layer that no model has, and a DoRA in kohya's layout, are named before any encoding" {
    printf '%s\n' 'lora_target: to_q,attention' 'use_dora: true' 'save_format: kohya' 'learning_rate: 0.5' >run.yaml
    run -0 --separate-stderr bucket --config run.yaml
    names_all "--lora-target attention" "cannot hold a DoRA"
    run -2 --separate-stderr train --config run.yaml
    names_all "--learning-rate 0.5" "cannot hold a DoRA"
    echo 'lora_target: attn2.to_q,single_transformer_blocks.3?.proj_mlp,^proj_out,pos_embed.proj' >run.yaml
    run -0 --separate-stderr bucket --config run.yaml
    [ -z "$stderr" ]
}

@test "a fault that a later command line may mend is a warning, before any encoding" {
    printf '%s\n' 'optimizer: sgd' 'max_train_steps: 1' >run.yaml
    run -0 --separate-stderr bucket --config run.yaml
    names_all "a later tool will refuse this" "'sgd'"
    run -0 --separate-stderr train --config run.yaml --optimizer adamw
    [ -z "$stderr" ]
}

@test "a run's config.json gives no tool anything to warn of" {
    train --max-train-steps 1 --optimizer prodigy
    for tool in vae-encode text-encode train; do
        run -0 --separate-stderr "dit-$tool" --config output/config.json --quiet
        [ -z "$stderr" ]
    done
}

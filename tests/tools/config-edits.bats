#!/usr/bin/env bats
# A config that is edited after dit-bucket has read it.
# shellcheck disable=SC2154 # bats sets $stderr

load helpers

PATH=$DIT_BIN:$PATH
STALE="run dit-bucket --config"

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    cp -r "$ROOT/tests/data/configs" job
    ln -s "$ROOT/tests/data/random-dev" job/model
    mkdir job/img
    cp -r "$ROOT/tests/data/images/wide" job/img/2_shape
    cp -r "$ROOT/tests/data/images/tall" job/other
    printf '%s\n' 'sources = "img/2_shape"' 'resolution = 32' 'trigger_word = "sks"' 'learning_rate = 1e-4' >job/own.toml
    printf '%s\n' 'dit = "model"' 'dataset_config = "set.toml"' >job/musubi.toml
    printf '%s\n' '[general]' 'resolution = [64, 64]' 'caption_extension = ".txt"' 'batch_size = 1' '[[datasets]]' \
        'image_directory = "img/2_shape"' 'cache_directory = "c"' >job/set.toml
}

bucket() {
    dit-bucket --minimum-image-size 16 --quiet --config "$@" >/dev/null
}

# dit-train compares the config first, and only then finds that nothing is encoded.
accepted() {
    refuses 1 "is encoded yet" dit-train --device cpu --config "$@"
}

# stopped PART CONFIG
stopped() {
    refuses 2 "$1" dit-train --device cpu --config "${@:2}"
}

@test "each later tool stops at an edited config until dit-bucket has read it, and a plan warns" {
    local config=(--config job/ai-toolkit.yaml --device cpu) tool
    dit-bucket "${config[@]}"
    sed -i 's/preservation: false/preservation: true/' job/ai-toolkit.yaml
    for tool in vae-encode text-encode train validate; do
        refuses 2 "(preserve-class is 'person', and was not set); $STALE job/ai-toolkit.yaml again" "dit-$tool" "${config[@]}"
    done
    run -0 --separate-stderr dit-train "${config[@]}" --plan
    contains "$stderr" "this plan may be for the old samples"
    dit-bucket "${config[@]}"
    dit-vae-encode "${config[@]}"
}

@test "an edit for dit-bucket is named in every kind of config, and one for training passes" {
    local config file change part
    cp -r job saved
    while IFS='|' read -r config file change part; do
        bucket "job/$config"
        accepted "job/$config"
        sed -i "$change" "job/${file:-$config}"
        run -1 cmp -s {job,saved}/"${file:-$config}"
        if [ -n "$part" ]; then stopped "$part" "job/$config"; else accepted "job/$config"; fi
        cp {saved,job}/"${file:-$config}"
    done <<'END'
ai-toolkit.yaml||s/word: sks/word: ohwx/|dataset 1's trigger-word is 'ohwx', and was 'sks'
ai-toolkit.yaml||s,img/2_shape,other,|dataset 1's sources is 'other'
ai-toolkit.yaml||s/\[32, 64\]/[32]/|resolution is '32', and was '32,64'
ai-toolkit.yaml||s/rate: 0.05/rate: 0/|caption-dropout-probability is not set
ai-toolkit.yaml||s/flip_y: false/flip_y: true/|flip_y is not supported
ai-toolkit.yaml||s/lr: 1e-4/lr: 2e-4/; s/batch_size: 1/batch_size: 2/; s/linear: 2/linear: 4/; s/red --w/blue --w/|
ai-toolkit.yaml||s,img/2_shape,./img/2_shape/,|
musubi.toml|set.toml|s/batch_size = 1/batch_size = 2/|train-batch-size is '2', and was '1'
kohya.toml||1i flip_aug = true|random-flip is 'true', and was 'false'
simpletuner.json|backends.json|s/"instance_data_dir"/"max_num_samples": 1, &/|max-num-samples is '1'
diffusers.sh||s/--instance_data_dir/--repeats 5 &/|repeats is '5', and was '1'
x-flux.yaml||s,img/,other,|sources is 'other'
own.toml||/trigger_word/d|trigger-word is not set, and was 'sks'
own.toml||s/1e-4/2e-4/; 1i repeats = 1|
END
}

@test "flags on top of a config, recipes and a run's own config.json are no edit" {
    bucket job/own.toml job/other --trigger-word ohwx --repeats 2
    accepted job/own.toml
    accepted "$ROOT/configs/recipes/24gb.toml"
    accepted <(cat job/own.toml)
    dit-vae-encode --config job/own.toml --model job/model --device cpu
    dit-text-encode --config job/own.toml --device cpu --max-sequence-length 8
    dit-train --config job/own.toml --device cpu --max-train-steps 1
    dit-train --config output/config.json --output-dir again
    echo 'trigger_word = "other"' >part.toml
    stopped "trigger-word is 'other'" part.toml
}

@test "a config may move with its cache and lose its data, but another job's folder is not its own" {
    local config
    for config in ai-toolkit.yaml musubi.toml own.toml; do
        rm -rf copy
        bucket "job/$config" --cache job/cache
        cp -a job copy
        accepted "copy/$config" --cache copy/cache
        stopped "/copy/" "copy/$config" --cache job/cache
        rm -r copy/{img,set.toml,model}
        accepted "copy/$config" --cache copy/cache
    done
}

@test "any config of an appended list passes, and a list without one is not checked" {
    sed 's,img/2_shape,other,' job/own.toml >job/second.toml
    bucket job/own.toml
    stopped "$STALE" job/second.toml
    bucket job/second.toml --append
    dit-bucket "$ROOT/tests/data/images/square" --append --minimum-image-size 16
    accepted job/own.toml
    accepted job/second.toml
    stopped "and with --append" job/musubi.toml

    dit-bucket job/img/2_shape --resolution 32 --minimum-image-size 16
    accepted job/musubi.toml
    bucket job/second.toml --append
    accepted job/own.toml
}

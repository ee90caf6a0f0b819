#!/usr/bin/env bats
# Config files and dataset descriptions as people type and save them.
# shellcheck disable=SC2154,SC2016 # bats sets $stderr, and the saved commands have their own variables

load helpers

PATH=$DIT_BIN:$PATH

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    cp -r "$ROOT/tests/data/images/wide" photos
}

caption() {
    dit-bucket "$@" --resolution 64 --minimum-image-size 16 --upscale --json 2>bucket.log | jq -rs 'first.caption'
}

@test "a saved command gives the words that bash gives" {
    mkdir bin
    printf '%s\n' '#!/bin/sh' 'while [ "$1" != --instance_prompt ]; do shift; done' 'printf %s "$2" >expected' >bin/python
    chmod +x bin/python
    local start='python a.py --instance_data_dir photos' command
    for command in \
        "$start"$' \\\n --seed 1 \\--instance_prompt glued \\' \
        "$start"$' --instance_prompt a\\ \\(b\\)\\&\\c\\\nd' \
        "$start"$' --instance_prompt "a \\\nb \\\\ \\$1 \\` \\d"\'\\ $A\'' \
        "$start"' >log --seed 1 2>&1 --instance_prompt a#b;echo --instance_prompt c' \
        $'A=a; export B="$A b"\nMORE="--seed 1 --instance_prompt"\nNONE=\n'"$start"' $NONE $MORE "${B}c" "$@" # --seed 2' \
        $'A=a\necho A=b\n(C=1 nohup '"$start"' --instance_prompt $A)'; do
        printf '#!/bin/bash\n%s\n' "$command" >train.sh
        rm -f expected
        PATH=$PWD/bin:$PATH bash train.sh
        [ "$(caption --config train.sh)" = "$(<expected)" ]
    done
}

@test "a saved command may follow srun, or the set-up of its environment on the same line" {
    for before in srun 'conda activate a &&' 'source venv/bin/activate;' 'cd . && . bin/activate && export A=1 &&'; do
        echo "$before python a.py --instance_data_dir photos --instance_prompt 'a b'" >train.sh
        [ "$(caption --config train.sh)" = 'a b' ]
    done
}

@test "a YAML text in brackets is not taken for a list or a section" {
    for text in '[V]' '{red|blue}'; do
        echo "instance_prompt: $text" >c.yaml
        refuses 2 'put it in quotes' dit-bucket photos --config c.yaml
        echo "instance_prompt: '$text'" >c.yaml
        [ "$(caption photos --config c.yaml --caption-strategy instanceprompt)" = "$text" ]
    done
}

@test "fluxgym's command keeps the sample prompts after its glued line mark" {
    need_shared
    cp "$SHARED"/data/user-configs/fluxgym-* .
    ln -s "$ROOT/tests/data/random-dev" model
    dit-bucket --config fluxgym-train.sh --minimum-image-size 16
    dit-text-encode --config fluxgym-train.sh --device cpu --threads 1
    run -0 dit-cache stat --json
    contains "$output" "a smiley on purple"
}

@test "a config in another encoding is refused, or read in the one that is named" {
    printf '%s\n' 'sources: photos' 'caption_strategy: instanceprompt' 'instance_prompt: медведь' | iconv -f UTF-8 -t CP1251 >c.yaml
    refuses 1 --text-encoding dit-bucket --config c.yaml
    [ "$(caption --config c.yaml --text-encoding CP1251)" = медведь ]
}

# backend FIELDS: SimpleTuner's list, with one entry.
backend() {
    echo '[{"id": "a", "type": "Local", "instance_data_dir": "photos", "caption_strategy": "instanceprompt",
        "instance_prompt": 1.10, "resolution": 64, '"$1"'}]' >b.json
}

@test "target_downsample_size is refused where it would change the crop" {
    backend '"crop": true, "maximum_image_size": 128, "target_downsample_size": 128'
    refuses 2 target_downsample_size dit-bucket b.json
    backend '"crop": true, "target_downsample_size": 128'
    echo '{"data_backend_config": "b.json", "maximum_image_size": 128, "resolution": 64}' >c.json
    refuses 2 target_downsample_size dit-bucket --config c.json
    sed -i 's/"resolution": 64,//' b.json
    refuses 2 target_downsample_size dit-bucket --config c.json
    sed -i 's/128/64/' b.json
    [ "$(caption --config c.json)" = 1.10 ]
    backend '"crop": true, "maximum_image_size": 128, "target_downsample_size": 64'
    [ "$(caption b.json)" = 1.10 ]
    run -1 grep target_downsample_size bucket.log
    backend '"crop": false, "maximum_image_size": 128, "target_downsample_size": 128'
    [ "$(caption b.json)" = 1.10 ]
}

@test "a description's keys that have no effect are named in warnings" {
    backend '"delete_unwanted_images": true, "repeats": 1, "repeats": 2'
    run -0 dit-bucket b.json --minimum-image-size 16 --quiet
    contains "$output" "delete_unwanted_images has no effect"
    contains "$output" "repeats is given twice"
}

@test "backends may share a probability, and get a warning where theirs differ" {
    backend '"probability": 0.5'
    run -0 dit-bucket b.json --minimum-image-size 16
    contains "$output" "not needed here: probability"
    jq '. + [.[0] | .id = "b" | del(.probability)]' b.json >two.json
    run -0 dit-bucket two.json --minimum-image-size 16 --quiet
    contains "$output" "probability has no effect"
}

@test "one run names all of a description's faults" {
    printf '%s\n' '[[datasets]]' 'resize_interpolation = "nearest"' '[[datasets.subsets]]' 'image_dir = "photos"' \
        'color_aug = true' 'num_repeat = 2' '[[datasets.subsets]]' 'keep_tokens = -1' >d.toml
    run -2 dit-bucket d.toml
    local part
    for part in resize_interpolation color_aug num_repeat 'subset 2: keep_tokens' 'no image_dir'; do
        contains "$output" "$part"
    done
    backend '"disabled": "flase", "repeats": 1.5'
    refuses 1 'disabled must be true or false' dit-bucket b.json
    contains "$stderr" "repeats takes a whole number"
}

@test "a config's batch size that loses to the description's is named" {
    printf '%s\n' '[[datasets]]' 'batch_size = 3' '[[datasets.subsets]]' 'image_dir = "photos"' 'class_tokens = "a"' >d.toml
    printf '%s\n' 'dataset_config = "d.toml"' 'network_dim = 2' 'train_batch_size = 2' >c.toml
    [ "$(caption --config c.toml)" = a ]
    run -0 dit-train --config c.toml --plan --model "$ROOT/tests/data/random-dev" --device cpu
    contains "$output" "--train-batch-size has no effect beside the dataset's description"
}

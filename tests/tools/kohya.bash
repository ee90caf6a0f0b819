# shellcheck shell=bash
# For the suites of kohya's programs. Each test has a folder with a model, and two images in img/2_shape.

PATH=$DIT_BIN:$PATH

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    ln -s "$ROOT/tests/data/random-dev" model
    mkdir -p img/2_shape
    cp "$ROOT"/tests/data/images/square/square-[01].* img/2_shape
}

# prepare MODEL: a small cache for that test model, which ./model then is.
prepare() {
    ln -sfn "$ROOT/tests/data/$1" model
    dit-bucket img --resolution 32 --bucket-reso-steps 16 --quiet >/dev/null
    dit-vae-encode --model model --device cpu --quiet >/dev/null
    dit-text-encode --max-sequence-length 16 --device cpu --quiet >/dev/null 2>&1
}

# train CONFIG [FLAG]...: one step of a new run.
train() {
    rm -rf output
    dit-train --config "$@" --device cpu --threads 1 --max-train-steps 1 >/dev/null 2>train.log || {
        cat train.log
        return 1
    }
}

# drive CONFIG: the five tools, with nothing but the file. The pictures' paths are in ./pictures.
drive() {
    dit-bucket --config "$1" --json >samples 2>bucket.log
    dit-vae-encode --config "$1" --device cpu --quiet >/dev/null
    dit-text-encode --config "$1" --device cpu >/dev/null 2>text.log
    dit-train --config "$1" --device cpu --threads 1 >/dev/null 2>train.log
    dit-validate --config "$1" --device cpu --threads 1 >pictures 2>validate.log
    [ -s "$(head -n 1 pictures)" ]
}

# resolved FILTER: that holds of the run's options.
resolved() {
    jq -e "$1" output/config.json || {
        cat output/config.json
        return 1
    }
}

# header FILE: of a safetensors file.
header() {
    tail -c +9 "$1" | head -c "$(od -An -N4 -tu4 "$1" | tr -d ' ')"
}

# ranks: "LAYER=RANK" for each layer of the run's result, by diffusers' names and in their order.
ranks() {
    dit-lora convert --to diffusers --quiet output/pytorch_lora_weights.safetensors plain.safetensors >/dev/null
    header plain.safetensors | jq -r 'to_entries[] | select(.key | endswith("lora_A.weight"))
        | "\(.key | ltrimstr("transformer.") | rtrimstr(".lora_A.weight"))=\(.value.shape[0])"' | LC_ALL=C sort | paste -sd ' '
}

# refused CONFIG PART: dit-train names that fault.
refused() {
    run -2 dit-train --config "$1" --plan --device cpu
    # shellcheck disable=SC2154 # bats sets it
    contains "$output" "$2"
}

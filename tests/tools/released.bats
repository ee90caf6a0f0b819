#!/usr/bin/env bats
# What the release stored must open whole. tests/released/record.sh made these files, with that commit's tools.
# shellcheck disable=SC2154,SC2016 # bats sets stderr; jq has variables of its own

load helpers
load ../released/inputs

RELEASE=$ROOT/tests/released/5873e4e
STORED=$RELEASE/stored
RESULTS=$RELEASE/results
PATH=$DIT_BIN:$PATH

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    copy_inputs "$ROOT/tests"
    cp -r "$STORED"/* .
}

# goes_on_as_released RUN TOLERANCE: the steps after the stored checkpoint are those that the release took.
goes_on_as_released() {
    run -0 --separate-stderr train_run "$1" --max-train-steps "$ALL_STEPS"
    [ -z "$stderr" ]
    has_released_steps "$@"
}

has_released_steps() {
    cmp <(head -n "$STORED_STEPS" "$1/metrics.jsonl") "$STORED/$1/metrics.jsonl"
    jq -ne --slurpfile now "$1/metrics.jsonl" --slurpfile released "$RESULTS/$1-metrics.jsonl" --argjson most "$2" '
        ($now | length) == ($released | length) and ([$now, $released] | transpose |
        all(.[0].samples == .[1].samples and (.[0].loss / .[1].loss - 1 | fabs) < $most and
            (.[0].grad_norm / .[1].grad_norm - 1 | fabs) < 10 * $most))'
}

# validates_as_released RUN LAST-STEP TOLERANCE: each save up to that step has the loss that the release measured.
validates_as_released() {
    validate_run "$1"
    jq -ne --slurpfile now "$1/validation/loss.jsonl" --slurpfile released "$RESULTS/$1-loss.jsonl" \
        --argjson last "$2" --argjson most "$3" '$released | map(select(.step <= $last)) | length >= 2 and
        all(. as $was | $now | any(.step == $was.step and .adapter == $was.adapter and .images == $was.images and
            (.loss / $was.loss - 1 | fabs) < $most))'
}

@test "the photos and models are the ones that the release was given" {
    sha256sum --check --quiet "$RELEASE/inputs.sha256"
}

@test "caches of versions 1 and 2 give the samples and tensors that they held, and are not changed" {
    for family in flux sd3; do
        run -0 dit-cache verify --cache $family-cache --quiet
        contains "$output" " 0 not encoded yet, 0 damaged"
        dit-cache ls --cache $family-cache --json >listed
        jq -ne --slurpfile now listed --slurpfile released "$RESULTS/$family-samples.jsonl" \
            '($now | length) == 8 and ([$now, $released] | transpose | all(.[0] + .[1] == .[0]))'
        dit-cache export $family-export --cache $family-cache --quiet
        sha256sum --check "$RESULTS/$family-export.sha256"
        cmp {.,"$STORED"}/$family-cache/data.mdb
    done
}

@test "the commands that made the caches find nothing to encode, and the runs go on" {
    for family in flux sd3; do
        list $family
        [ "$(encode $family | cut -d, -f1 | xargs)" = "encoded 0 encoded 0" ]
    done
    goes_on_as_released adamw 1e-4
    goes_on_as_released full 3e-3
}

@test "a finished run is left as it is" {
    for name in adamw fp16 full; do
        train_run $name --max-train-steps "$STORED_STEPS"
        diff -r --exclude .lock $name "$STORED/$name"
    done
}

@test "an adapter's checkpoint resumes, with each optimizer's state, and validates" {
    for name in adamw adamw_bf16 adamw8bit prodigy; do
        goes_on_as_released $name 1e-4
        validates_as_released $name "$ALL_STEPS" 1e-4
    done
}

@test "a checkpoint in fp16 and kohya's layout resumes and validates" {
    goes_on_as_released fp16 3e-3
    validates_as_released fp16 "$ALL_STEPS" 3e-3
}

@test "a full fine-tune's checkpoint resumes and validates" {
    goes_on_as_released full 3e-3
    validates_as_released full "$ALL_STEPS" 3e-3
}

@test "a run takes its held-out images from its own sample list, whatever the cache holds out later" {
    list flux --validation-split 5
    validates_as_released prodigy "$STORED_STEPS" 1e-5
}

@test "a validation folder keeps its losses and pictures" {
    validates_as_released "$VALIDATED" "$STORED_STEPS" 1e-5
    for picture in "$STORED/$VALIDATED"/validation/step-*/*.png; do
        cmp "$picture" "${picture#"$STORED/"}"
    done
    for step in 0 "$STORED_STEPS"; do
        shown=$(grep -oP "src=\"\Kstep-$step/[^\"]+" "$VALIDATED/validation/index.html" | head -n 1)
        [ -s "$VALIDATED/validation/$shown" ]
    done
}

@test "with latest, a run goes on with its own settings" {
    for name in adamw:1e-4 adamw8bit:1e-4 fp16:3e-3; do
        dit-train --output-dir "${name%:*}" --resume-from-checkpoint latest --max-train-steps "$ALL_STEPS" \
            --cache flux-cache --model flux --device cpu --threads 1
        has_released_steps "${name%:*}" "${name#*:}"
    done
    [ -s fp16/adapters/bear-5.safetensors ]
    dit-lora info --json fp16/adapters/bear-5.safetensors | jq -e '.layout == "kohya"'
}

@test "a run's config.json is still read" {
    sed 's|/tmp/dit-release|..|' "$STORED/adamw/config.json" >adamw/config.json
    dit-train --config adamw/config.json --max-train-steps "$ALL_STEPS"
    has_released_steps adamw 1e-4
}

@test "an adapter by itself has the strength that it had in its run" {
    for file in adamw/adapters/adamw-2 adamw_bf16/adapters/adamw_bf16-2 fp16/adapters/bear-2; do
        cp "$file.safetensors" lone.safetensors
        rm -rf alone
        dit-validate lone.safetensors --cache flux-cache --model flux --device cpu --threads 1 --mixed-precision no \
            --validation-num-inference-steps 1 --output-dir alone
        jq -ne --slurpfile now alone/validation/loss.jsonl --slurpfile released "$RESULTS/${file%%/*}-loss.jsonl" \
            '$now[-1].loss / $released[1].loss - 1 | fabs < 1e-5'
    done
}

@test "a cache that was made with another family's --vae, which the release only warned of, still trains" {
    # This leaves the settings that the release would have: that VAE's, and no family.
    list flux
    dit-vae-encode --cache flux-cache --model sd3 --vae sd3/vae --device cpu --threads 1
    run -0 dit-train --cache flux-cache --model flux --device cpu --threads 1 --max-train-steps 1 --rank 1
    contains "$output" "is SD3's, and a FLUX.1 model cannot use its latents"
}

#!/usr/bin/env bats
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training
load validation

@test "a run gives each adapter's pictures, newest first, then the base model's, once" {
    short_run
    renders 6 output/
    [ "$(cut -d/ -f3 <<<"$output" | xargs)" = "step-2 step-2 step-1 step-1 step-0 step-0" ]
    contains "${lines[0]}" a-red-circle
    [ "$(png_size "${lines[0]}")" = "64 64" ]
    [ "$(sha256sum "${lines[@]}" | cut -c-64 | sort -u | wc -l)" = 6 ]
    run -0 dit-validate --validation-num-inference-steps 2
    [ -z "$output" ]
    train --max-train-steps 3 --learning-rate 1e-2
    renders 2
}

@test "other sampler settings give new pictures, and leave the old ones" {
    short_run
    one=(output/checkpoint-2 --validation-prompt "a red circle")
    renders 1 "${one[@]}"
    first=$output
    for setting in --validation-seed=1 --validation-guidance=2 --validation-num-inference-steps=1 --lora-scale=0.5 \
        --validation-resolution=48x32; do
        renders 1 "${one[@]}" "$setting"
        run -1 cmp -s "$first" "$output"
    done
    renders 1 "${one[@]}" --validation-resolution 32x48
    [ "$(png_size "$output")" = "32 48" ]
}

@test "--num-validation-images gives each prompt successive seeds" {
    one=("$LORAS/dev-rank4.safetensors" --validation-prompt "a red circle")
    renders 3 "${one[@]}" --num-validation-images 3 --validation-seed 5
    third=${lines[2]}
    renders 1 "${one[@]}" --validation-seed 7 --output-dir apart
    cmp "$third" "$output"
}

@test "a checkpoint and its adapter are the same step of their run" {
    short_run
    renders 2 output/checkpoint-1
    contains "$output" output/validation/step-1/
    renders 0 output/adapters/output-1.safetensors
    renders 4 output output/checkpoint-2
}

@test "at scale 0 an adapter gives the base model's picture" {
    short_run
    renders 3 --validation-prompt "a red circle" --lora-scale 0
    cmp "${lines[0]}" "${lines[2]}"
}

@test "lone files go under --output-dir, and do not affect each other" {
    common=(--validation-prompt "a red circle" --mixed-precision no)
    renders 1 "$LORAS/dev-rank3-alpha6.safetensors" --output-dir alone "${common[@]}" --json
    jq -e '(.path | startswith("alone/validation/dev-rank3-alpha6/")) and .step == null and .prompt == "a red circle"' <<<"$output"
    renders 2 "$LORAS"/dev-rank{4,3-alpha6}.safetensors "${common[@]}"
    cmp alone/validation/*/*.png "${lines[1]}"
    grep -q 'title="loras/dev-rank4.safetensors"' output/validation/index.html
    run -1 grep -qF "$ROOT" output/validation/index.html
}

@test "a run that has not started, or that another copy is at, is silent" {
    run -0 dit-validate --cache nowhere output from-checkpoint-250
    [ -z "$output" ]
    [ ! -e output ]
    short_run
    mkdir output/validation
    run -0 flock output/validation/.lock dit-validate
    [ -z "$output" ]
    [ "$(echo output/validation/*)" = 'output/validation/*' ]
}

@test "a prompt that the cache lacks is encoded first, and stays text" {
    # shellcheck disable=SC2016 # it must not be expanded
    prompt='--x ../$(touch gotcha) "猫"'
    renders 1 "$LORAS/dev-rank4.safetensors" --validation-prompt="$prompt" --json
    [ "$(jq -r .prompt <<<"$output")" = "$prompt" ]
    contains "$output" "output/validation/dev-rank4/x-touch-gotcha-"
    [ ! -e gotcha ]
}

@test "--dump renders one picture, even if it is there" {
    short_run
    renders 1 --dump first
    contains "$output" step-2/a-red-circle
    renders 1 output/checkpoint-2 --dump second
    cmp first second
    [ "$(tensor_types first)" = F32 ]
}

@test "what is missing or mismatched is named with its remedy, and nothing is written" {
    lora=$LORAS/dev-rank4.safetensors
    refuses 1 "there is no adapter at typo.safetensors" validate typo.safetensors
    refuses 1 "there is no adapter at output/checkpoint-9/" validate output/checkpoint-9/
    refuses 1 "dit-bucket" validate "$lora" --cache nowhere
    refuses 2 "multiples of 16" validate "$lora" --validation-resolution 100
    refuses 2 "--dump renders one adapter" validate --dump dump
    refuses 1 "transformer_blocks.1" validate "$lora" --model "$ROOT/tests/data/random-schnell"
    refuses 1 "give --memory-budget" validate "$lora" --memory-budget 1M
    LC_ALL=C sed '0,/attn.to_q.lora_A/s//attn.to_z.lora_A/' "$lora" >renamed.safetensors
    refuses 1 "attn.to_z.lora_A" validate renamed.safetensors
    head -c 9000 "$lora" >cut.safetensors
    refuses 1 "cut.safetensors" validate cut.safetensors
    bucket --cache bare
    refuses 1 "dit-text-encode" validate "$lora" --cache bare
    dit-text-encode --cache bare --model "$MODEL" --max-sequence-length 8 --device cpu --quiet
    refuses 1 "has no validation prompts" validate "$lora" --cache bare
    [ ! -e output ]
}

@test "the real model can be planned into a small card" {
    dit-validate --plan --json --cache none --model flux1-dev --resolution 1024 --gpu rtx-4090 --memory-budget 6G |
        jq -en 'input | .fits and .device_bytes <= 6 * 1073741824 and .streamed_bytes > 0'
}

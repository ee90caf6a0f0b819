#!/usr/bin/env bats
# The loss on held-out images.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training
load validation

LOSSES=output/validation/loss.jsonl

losses() {
    jq -r "${1:-.loss}" $LOSSES | xargs
}

@test "the loss is diffusers'" {
    # tests/parity/validation.py recorded these.
    expected=$ROOT/tests/parity/validation/losses.json
    [ "$(jq length "$expected")" -ge 2 ]
    while read -r name lora length step sizes; do
        rm -rf cache output
        dit-bucket "$ROOT/tests/data/images" --resolution "$sizes" --bucket-reso-steps "$step" \
            --minimum-image-size 16 --validation-split 0.8 --quiet
        common=(--device cpu --threads 1 --quiet --mixed-precision no)
        dit-vae-encode --model "$ROOT/tests/data/$name" "${common[@]}"
        dit-text-encode --max-sequence-length "$length" "${common[@]}"
        dit-validate "$LORAS/$lora" "${common[@]}"
        jq -e --slurpfile all "$expected" --arg model "$name" '$all[0][$model] as $peer | .images == $peer.images and
            ([[.loss] + .by_sigma, [$peer.loss] + $peer.by_sigma] | transpose | all(.[0] / .[1] - 1 | fabs < 1e-5))' $LOSSES
    done < <(jq -r 'to_entries[] | [.key, (.value | .lora, .text_length, .step // 16, .sizes // "48,64")] | @tsv' "$expected")
}

@test "each step has one loss, which sampler settings and the order of work do not change" {
    bucket --validation-split 2
    short_run
    cp -r output apart
    renders 6
    [ "$(losses .step)" = "0 1 2" ]
    [ "$(losses .images)" = "2 2 2" ]
    [ "$(jq .loss $LOSSES | sort -u | wc -l)" = 3 ]
    other=(--validation-seed 1 --validation-resolution 32 --validation-guidance 2 --lora-scale 0.5)
    validate apart/checkpoint-1 "${other[@]}"
    validate apart "${other[@]}"
    cmp $LOSSES apart/validation/loss.jsonl
}

@test "held-out images need no prompt, and then no VAE" {
    bucket --validation-split 2
    : >none.txt
    dit-text-encode --validation-prompts none.txt --device cpu --quiet
    short_run
    mkdir bare
    ln -s "$MODEL/transformer" "$MODEL/model_index.json" bare
    run -0 --separate-stderr dit-validate --model bare --device cpu --threads 1
    [ -z "$output" ]
    contains "$stderr" "output-2.safetensors: validation loss"
    [ "$(losses .step)" = "0 1 2" ]
    [ "$(dit-validate --plan --json --model bare --device cpu | jq .fits)" = true ]
    refuses 1 "no validation prompts for --dump" validate --dump dump
}

@test "a run is measured on what it held out, and never on what it trained on" {
    bucket --validation-split 2
    short_run
    short_run --output-dir second
    bucket
    short_run --output-dir whole
    bucket --validation-split 4
    validate output whole >/dev/null
    [ "$(losses .images)" = "2 2 2" ]
    [ ! -e whole/validation/loss.jsonl ]
    refuses 1 "no held-out images" validate whole --dump-loss dump
    validate second --max-validation-images 1 >/dev/null
    [ "$(jq .images second/validation/loss.jsonl | xargs)" = "1 1 1" ]
}

@test "the loss takes the run's guidance, and a lone file's is on the run's terms" {
    bucket --validation-split 1
    short_run --guidance-scale 4
    short_run --output-dir plain
    validate output plain output/"$RESULT" >/dev/null
    [ "$(losses .step)" = "0 1 2 null" ]
    jq -se '.[2].loss == .[3].loss' $LOSSES
    [ "$(head -1 $LOSSES)" != "$(head -1 plain/validation/loss.jsonl)" ]
    grep -q "with different guidance" output/validation/index.html
}

@test "a resume with other settings replaces the later steps' losses and pictures" {
    bucket --validation-split 1
    train --max-train-steps 4 --checkpointing-steps 2 --validation-steps 1 --learning-rate 1e-2
    validate >first
    before=$(losses 'select(.step == 3).loss')
    rm -r output/{checkpoint-4,status.json,"$RESULT"}
    train --max-train-steps 3 --checkpointing-steps 2 --learning-rate 1e-3 --resume-from-checkpoint latest
    renders 2
    [ "$(losses .step)" = "0 1 2 3" ]
    [ "$(losses 'select(.step == 3).loss')" != "$before" ]
    [ "$(grep -o 'src="step-[^"]*"' output/validation/index.html | steps_of)" = "0 1 2 3 0 1 2 3" ]
    grep -qF "${lines[0]##*/}" output/validation/index.html
}

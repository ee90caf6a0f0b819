#!/usr/bin/env bats
# configs/Makefile and configs/crontab, as a user would run them.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training
load validation

# Prints the stages that ran; `printed` has the rest.
stages() {
    env -u MAKEFLAGS -u MAKELEVEL CUDA_VISIBLE_DEVICES= make -j2 -f "$ROOT/configs/Makefile" PHOTOS="my photos" MODEL="$MODEL" CACHE=store \
        BUCKET_FLAGS='--resolution 48 --minimum-image-size 16 --bucket-reso-steps 16 --validation-split 1' \
        VAE_FLAGS='--threads 1' TEXT_FLAGS='--threads 1 --max-sequence-length 8' \
        TRAIN_FLAGS='--threads 1 --max-train-steps 1' VALIDATE_FLAGS='--threads 1 --validation-num-inference-steps 1' \
        "$@" >printed 2>&1 || echo failed
    sed -n 's/^ *dit-\([a-z]*\)[-a-z]* .*/\1/p' printed | xargs
}

@test "the Makefile reruns a stage only when its input has changed" {
    ! is_sanitized || skip "it tests make, not the tools"
    cp -r "$ROOT/tests/data/images/square" "my photos"
    mv "my photos/square-0.png" "my photos/it's #1: \$x.png"
    mv "my photos/square-0.txt" "my photos/it's #1: \$x.txt"
    [ "$(stages)" = "bucket vae text train" ]
    [ "$(jq .step output/validation/loss.jsonl | xargs)" = "0 1" ]
    [ -z "$(stages)" ]
    [ ! -s printed ]

    touch "my photos/square-1.png"
    [ "$(stages)" = bucket ]
    echo "a red circle" >prompts.txt
    [ "$(stages)" = "text train" ]
    [ "$(grep png$ printed | steps_of)" = "1 0" ]
    [ "$(stages TRAIN_FLAGS='--threads 1 --max-train-steps 2')" = train ]
    [ "$(grep png$ printed | steps_of)" = 2 ]

    rm "my photos"/square-2.*
    [ "$(stages | xargs)" = "failed bucket vae text train" ]
    contains "$(<printed)" "the samples changed"
    [ "$(stages OUTPUT=second)" = train ]
    [ -z "$(stages OUTPUT=second)" ]
}

@test "the Makefile sees a changed reference" {
    ! is_sanitized || skip "it tests make, not the tools"
    cp -r "$ROOT/tests/data/images/wide" "my photos"
    cp -r "$ROOT/tests/data/references/first" "my references"
    editing=(encode MODEL="$ROOT/tests/data/random-klein" REFERENCES="my references" TEXT_FLAGS="--threads 1 --max-sequence-length 16")
    [ "$(stages "${editing[@]}")" = "bucket vae text" ]
    [ -z "$(stages "${editing[@]}")" ]
    cp "$ROOT/tests/data/references/odd.png" "my references/wide-0.png"
    [ "$(stages "${editing[@]}")" = "bucket vae text" ]
}

from_cron() {
    local line
    line=$(grep '^\*' "$ROOT/configs/crontab" | cut -d' ' -f6-)
    [[ $line != *%* ]] # cron takes it for a newline
    env -i HOME="$PWD/my home" PATH=/usr/bin:/bin /bin/sh -c "$line"
}

@test "the crontab's line works with no environment, and speaks only of failures" {
    mkdir -p "my home/dit/build"
    ln -s "$DIT_BIN" "my home/dit/build/bin"
    ln -s .. "my home/my-lora"
    run -0 from_cron
    [ -z "$output" ]
    [ ! -s validate.log ]
    train --max-train-steps 1
    run -0 from_cron
    [ -z "$output" ]
    [ "$(grep png$ validate.log | steps_of)" = "1 1 0 0" ]
    cp validate.log before
    run -0 from_cron
    cmp before validate.log
    mv cache moved
    run -1 from_cron
    contains "$output" "there is no cache"
}

@test "the crontab's line takes a full GPU for no failure" {
    mkdir -p "my home"/{dit/build/bin,my-lora}
    printf '#!/bin/sh\necho try again >&2\nexit 75\n' >"my home/dit/build/bin/dit-validate"
    chmod +x "my home/dit/build/bin/dit-validate"
    run -0 from_cron
    [ -z "$output" ]
    grep -q "try again" "my home/my-lora/validate.log"
}

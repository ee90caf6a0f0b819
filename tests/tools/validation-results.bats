#!/usr/bin/env bats
# Which results dit-validate measures, reuses and keeps, and which files it leaves alone.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training
load validation

LOSSES=output/validation/loss.jsonl

prepare() { # SOURCE FLAG...
    dit-bucket "$@" --resolution 64 --bucket-reso-steps 16 --minimum-image-size 16 --quiet >/dev/null
    dit-vae-encode --device cpu --threads 1 --quiet >/dev/null
    dit-text-encode --device cpu --threads 1 --quiet >/dev/null
}

# Other files of the same pictures, since an image is known by its bytes.
other_images() {
    cp -r "$ROOT/tests/data/images" "$1"
    find "$1" -name '*.png' -exec sh -c 'echo other >>"$1"' - {} \;
    find "$1" -type f ! -name '*.png' ! -name '*.txt' -delete
}

@test "no image that the run trained on is measured, after a new split and gc" {
    short_run
    bucket --validation-split 3
    dit-cache gc --quiet
    renders 6
    contains "$stderr" "it trained on the images that the cache now holds out"
    renders 2 output/"$RESULT" --output-dir elsewhere
    contains "$stderr" "its run may have trained on the held-out images"
    renders 0 output/"$RESULT" --output-dir elsewhere
    [ -z "$stderr" ]
    [ -z "$(find . -name loss.jsonl)" ]
}

@test "a run without a record takes its images from its list, and has none once that is gone" {
    bucket --validation-split 2
    short_run
    find output -name run-images.txt -delete
    cp -r output late
    bucket --validation-split 4
    validate >/dev/null
    [ "$(jq .images $LOSSES | xargs)" = "2 2 2" ]
    dit-cache gc --quiet
    renders 6 late
    [ ! -e late/validation/loss.jsonl ]
}

@test "a curve stays when another project is prepared into the cache, and goes on when its images are back" {
    bucket --validation-split 2
    short_run
    validate output/checkpoint-1 >/dev/null
    cp $LOSSES before
    other_images project-b
    prepare project-b --validation-split 2
    dit-cache gc --quiet
    renders 4
    contains "$stderr" "no validation loss is measured for output"
    cmp before $LOSSES
    prepare "$ROOT/tests/data/images"
    renders 0
    [ "$(jq .images $LOSSES | xargs)" = "2 2 2" ]
    grep -qFf before $LOSSES
}

@test "a run that held nothing out is measured on new images of its dataset, and not on another project" {
    short_run
    other_images new
    prepare new --validation-split 2
    validate >/dev/null
    [ ! -e $LOSSES ]
    prepare "$ROOT/tests/data/images" --append
    validate >/dev/null
    [ "$(jq .step $LOSSES | xargs)" = "0 1 2" ]
}

@test "the averaged weights are measured and shown, and may have the star" {
    bucket --validation-split 2
    short_run --use-ema
    cp -r output tidied
    # After one step the average is the weights themselves, and shares their pictures.
    renders 8
    jq -se 'map([.step, .ema_step]) == [[0, null], [1, null], [null, 1], [2, null], [null, 2]]' $LOSSES
    grep -q "step 2, EMA" output/validation/index.html
    grep -q validation/loss_ema output/validation/events.*
    jq '.subjects["checkpoint-1/pytorch_lora_weights_ema.safetensors"].losses[].loss = 0.001' \
        output/validation/.record.json >record
    mv record output/validation/.record.json
    renders 0
    grep -q '<dd class="best">★ 1, EMA</dd>' output/validation/index.html
    rm -r tidied/checkpoint-*
    renders 8 tidied
    [ "$(tail -1 tidied/validation/loss.jsonl | jq .loss)" = "$(tail -1 $LOSSES | jq .loss)" ]
}

@test "a full fine-tune's average is validated with its checkpoint" {
    short_run --model-type full --optimizer adafactor --use-ema --learning-rate 1e-3
    renders 4 output/checkpoint-2 --json
    [ "$(jq .ema <<<"$output" | xargs)" = "false false true true" ]
}

@test "ten times the steps take about ten times the bytes" {
    bucket --validation-split 1
    for steps in 6 60; do
        train --max-train-steps $steps --validation-steps 1 --rank 2 --lora-target to_v --output-dir run-$steps >/dev/null
        # A shell's count includes that of the children that it has waited for.
        sh -c '"$@" >/dev/null && sed -n "s/^wchar: //p" /proc/$$/io' - "${VALIDATE[@]}" run-$steps \
            --validation-resolution 16 --validation-num-inference-steps 1 >bytes-$steps
    done
    [ "$(wc -l <run-60/validation/loss.jsonl)" = 61 ]
    (($(<bytes-60) > $(<bytes-6) && $(<bytes-60) < 12 * $(<bytes-6)))
}

@test "a result is made again when the content of anything that decides it changes, whatever the dates" {
    bucket --validation-split 1
    short_run
    cp -r "$MODEL" model
    one=(output/checkpoint-1 --validation-prompt "a red circle" --model model)
    renders 1 "${one[@]}"
    touch output/adapters/*
    renders 0 "${one[@]}"
    sed -i 's/"scaling_factor": [0-9.]*/"scaling_factor": 0.5/' model/vae/config.json
    renders 1 "${one[@]}"
    sed -i 's/"max_shift": [0-9.]*/"max_shift": 2/' model/scheduler/scheduler_config.json
    renders 1 "${one[@]}"
    [ "$(grep -c '<img' output/validation/index.html)" = 1 ]

    adapter=output/adapters/output-1.safetensors
    loss=$(jq .loss $LOSSES)
    touch -r $adapter date
    cat output/adapters/output-2.safetensors >$adapter
    touch -r date $adapter
    renders 1 "${one[@]}"
    [ "$(jq .loss $LOSSES)" != "$loss" ]
    loss=$(jq .loss $LOSSES)
    # A fingerprint samples a tensor's start, middle and end, and this is a quarter of the way in.
    weights=$(find model/transformer -name '*.safetensors' | sort | head -1)
    at=$(header "$weights" | jq '[.[].data_offsets // empty] | max_by(.[1] - .[0]) | .[0] + ((.[1] - .[0]) / 16 | floor) * 4')
    dd if=/dev/zero of="$weights" bs=1 count=512 conv=notrunc status=none seek=$(($(header_bytes "$weights") + at))
    renders 1 "${one[@]}"
    [ "$(jq .loss $LOSSES)" != "$loss" ]
    loss=$(jq .loss $LOSSES)
    renders 1 "${one[@]}" --mixed-precision no
    [ "$(jq .loss $LOSSES)" != "$loss" ]
}

@test "a large adapter is read once, and again after any write" {
    train --max-train-steps 1 --rank 1024 --save-precision float --learning-rate 1e-2 >/dev/null
    adapter=output/adapters/output-1.safetensors
    # A file that was written within two seconds is not noted.
    # shellcheck disable=SC2016 # the inner shell expands it
    eventually sh -c '[ $(($(date +%s) - $(stat -c %Z "$1"))) -gt 2 ]' - $adapter
    renders 1 $adapter --validation-prompt "a red circle"
    idle=$(sh -c '"$@" && sed -n "s/^rchar: //p" /proc/$$/io' - "${VALIDATE[@]}" $adapter --validation-prompt "a red circle")
    ((idle > 0 && idle < $(stat -c %s $adapter)))
    touch -r $adapter date
    dd if=/dev/zero of=$adapter bs=1 count=8 seek="$(header_bytes $adapter)" conv=notrunc status=none
    touch -r date $adapter
    renders 1 $adapter --validation-prompt "a red circle"
}

@test "a PEFT folder is drawn at its own strength, and again when that changes" {
    cp -r "$ROOT/tests/data/adapters/peft" mine
    renders 2 mine
    contains "$output" output/validation/mine/
    sed -i 's/"lora_alpha": [0-9.]*/"lora_alpha": 3/' mine/adapter_config.json
    renders 2 mine
    refuses 2 "is an input" validate mine/adapter_model.safetensors --dump mine/adapter_config.json --overwrite
}

@test "a run is validated on the model that it was trained on" {
    short_run --model-type full --optimizer adafactor --learning-rate 1e-3 --output-dir tuned
    cp -r "$MODEL" model
    rm -r model/transformer
    cp -r tuned/transformer model
    short_run --model model
    renders 6
    [ -z "$stderr" ]
    renders 0 --model model
}

@test "runs on different models, one a full fine-tune's folder, are each validated on their own in one call" {
    bucket --validation-split 1
    short_run --model-type full --optimizer adafactor --learning-rate 1e-3 --output-dir tuned
    short_run --model tuned --output-dir second
    short_run
    renders 12 output second
    [ -z "$stderr" ]
    grep -q second output/validation/index.html
    renders 0 second
    renders 0 output
    validate tuned >/dev/null
    [ "$(head -1 second/validation/loss.jsonl | jq .loss)" = "$(tail -1 tuned/validation/loss.jsonl | jq .loss)" ]
    [ "$(head -1 $LOSSES | jq .loss)" = "$(head -1 tuned/validation/loss.jsonl | jq .loss)" ]
    mkdir tuned/scheduler
    run -1 --separate-stderr validate second output --validation-seed 1
    contains "$stderr" scheduler_config.json
    [ "$(grep -c ^output/ <<<"$output")" = 6 ]
}

@test "a folder of diffusers' names its adapter" {
    mkdir mine
    cp "$LORAS/dev-rank4.safetensors" mine/"$RESULT"
    renders 2 mine
    contains "$output" output/validation/mine/
    grep -q 'src="mine/' output/validation/index.html
}

@test "another trainer's checkpoint in the run's folder is no step of the run" {
    short_run
    mkdir output/checkpoint-4
    cp "$LORAS/dev-rank4.safetensors" output/checkpoint-4/"$RESULT"
    renders 2 output/checkpoint-4 --json
    [ "$(jq .step <<<"$output" | xargs)" = "null null" ]
}

@test "a dump replaces only a dump, and the reports only dit's own" {
    bucket --validation-split 1
    short_run
    cp "$LORAS/dev-rank4.safetensors" x.safetensors
    for flag in --dump --dump-loss; do
        for input in x.safetensors cache/data.mdb; do
            refuses 2 "is an input" validate x.safetensors $flag $input --overwrite
        done
        refuses 2 "is an input" validate $flag output/adapters/output-2.safetensors --overwrite
        refuses 2 "is an adapter" validate $flag x.safetensors
        validate $flag dump >/dev/null
    done
    cmp x.safetensors "$LORAS/dev-rank4.safetensors"
    refuses 2 "its own file" validate --dump both --dump-loss ./both
    for name in index.html loss.jsonl .record.json; do
        mkdir -p "site-$name/validation"
        echo mine >"site-$name/validation/$name"
        leaves_alone "site-$name" 2 "$name is a file of another kind" validate x.safetensors --output-dir "site-$name"
    done
    echo mine >output/validation/events.out.tfevents.mine.dit
    validate >/dev/null
    [ -s output/validation/events.out.tfevents.mine.dit ]
}

@test "a folder that does not exist is named on a terminal" {
    run -0 script -qec "dit-validate outptu/" /dev/null
    contains "$output" "no such folder as outptu/"
    run -0 dit-validate outptu/
    [ -z "$output" ]
}

#!/usr/bin/env bats
# In a run's folder, dit removes and replaces only what it wrote, and reuses only what is up to date.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training
load ../faults/shim

WEIGHTS=transformer/diffusion_pytorch_model.safetensors
LATEST=(--resume-from-checkpoint latest)

lora() {
    train --rank 2 --lora-target to_v "$@"
}

full() {
    train --model-type full "$@"
}

# As diffusers' scripts save one.
foreign_checkpoint() {
    mkdir -p "$1"
    cp "$LORAS/dev-rank4.safetensors" "$1/$RESULT"
    echo state >"$1/optimizer.bin"
}

@test "another trainer's checkpoint is neither resumed, pruned nor replaced" {
    foreign_checkpoint output/checkpoint-4
    before=$(tree_hash output/checkpoint-4)
    common=(--checkpointing-steps 3 --checkpoints-total-limit 1)
    refuses 2 "output/checkpoint-4 is not a checkpoint of dit's" lora "${common[@]}" --max-train-steps 4 --overwrite
    run -0 --separate-stderr lora "${common[@]}" --max-train-steps 3
    [ -z "$stderr" ]
    # A stop at that step waits for the next.
    refuses 75 "after step 5" with_fault FAULT=TERM FAULT_AT=1 FAULT_ONLY="write $(pwd -P)/output/metrics.jsonl" \
        dit-train --device cpu --threads 1 --max-train-steps 6 "${LATEST[@]}"
    lora "${common[@]}" --max-train-steps 6
    [ "$(echo output/checkpoint-*)" = "output/checkpoint-4 output/checkpoint-6" ]
    [ "$(tree_hash output/checkpoint-4)" = "$before" ]
}

@test "what a user puts into a checkpoint outlasts pruning and repair" {
    lora --checkpointing-steps 1 --max-train-steps 3
    echo best | tee output/checkpoint-{1,3}/notes.txt
    cp "$LORAS/dev-rank4.safetensors" "output/checkpoint-1/$RESULT"
    rm output/checkpoint-3/state.safetensors
    lora --checkpointing-steps 1 --max-train-steps 3
    run -0 --separate-stderr lora --checkpointing-steps 1 --max-train-steps 4 --checkpoints-total-limit 1
    [ -z "$stderr" ]
    [ "$(echo output/checkpoint-[123]/*)" = "output/checkpoint-1/notes.txt output/checkpoint-3/notes.txt" ]
    cmp "$LORAS/dev-rank4.safetensors" "output/adapters/superseded/$RESULT"
}

@test "the user's copy over the result is left alone, and a longer run will not replace it" {
    lora --checkpointing-steps 2 --max-train-steps 2
    lora --checkpointing-steps 2 --max-train-steps 4
    cp output/adapters/output-2.safetensors "output/$RESULT"
    before=$(tree_hash output)
    run -0 --separate-stderr lora --max-train-steps 4
    contains "$stderr" "left alone; the run's result is output/checkpoint-4/$RESULT"
    [ "$(tree_hash output)" = "$before" ]
    leaves_alone output 2 "is not the file that this run wrote" lora --max-train-steps 5
    # So too where the run keeps no record of what it wrote, as in the first release.
    rm output/.written.json
    lora --max-train-steps 4 --save-format kohya
    cmp output/adapters/output-2.safetensors "output/$RESULT"
    lora --max-train-steps 4 --overwrite
    cmp output/adapters/output-4.safetensors "output/$RESULT"
}

@test "a model that is copied over the result, and so into its checkpoint, is left alone" {
    full --checkpointing-steps 1 --max-train-steps 2
    cp "output/checkpoint-1/$WEIGHTS" "output/$WEIGHTS"
    leaves_alone output 2 "is not the file that this run wrote" full --checkpointing-steps 1 --max-train-steps 2
}

@test "a user's files under the names of a run's are not replaced" {
    for name in run.json status.json metrics.jsonl run-images.txt .written.json adapters/output-1.safetensors; do
        mkdir -p output/adapters
        echo '{"mine": 1}' >output/$name
        refuses 2 "no run's" lora --max-train-steps 1
        [ "$(<output/$name)" = '{"mine": 1}' ]
        rm -r output
    done

    lora --max-train-steps 1
    echo "My notes." | tee -a output/README.md output/config.json
    echo mine | tee output/adapters/{theirs-3,output-2}.safetensors
    before=$(cat output/{README.md,config.json})
    lora --max-train-steps 2
    [ "$(cat output/{README.md,config.json})" = "$before" ]
    [ "$(cat output/adapters/{theirs-3,superseded/output-2}.safetensors | xargs)" = "mine mine" ]
    contains "$(<output/model-card.md)" "| steps | 2 |"
    echo '{"step": 1, "loss": 0.5}' >output/metrics.jsonl
    leaves_alone output 2 "metrics.jsonl that is no run's" lora --max-train-steps 3
}

@test "no output of dit-train is aimed at one of its inputs" {
    cp -rL "$MODEL" model
    cp -r "$ROOT/tests/data/images/square" photos
    dit-bucket photos --resolution 64 --bucket-reso-steps 16 --minimum-image-size 16 --quiet
    dit-vae-encode --model model --device cpu --quiet
    leaves_alone model 2 "is the model" full --output-dir model
    leaves_alone model 2 "is an input" full --output-dir model/transformer
    leaves_alone cache 2 "is an input" lora --output-dir cache
    leaves_alone photos 2 "holds the images" lora --output-dir photos
    for file in cache/data.mdb model/vae/*.safetensors model/transformer/config.json; do
        leaves_alone "${file%%/*}" 2 "is an input" lora --dump-step "$file" --overwrite
    done
    leaves_alone photos 2 "--overwrite" lora --dump-step photos/square-0.txt
    lora --dump-step dump
    lora --dump-step dump

    lora --max-train-steps 1
    leaves_alone output 2 "is an input" lora --max-train-steps 2 --init-lora "output/$RESULT" "${LATEST[@]}"
    cp output/config.json given.json
    run -0 --separate-stderr train --config output/config.json --max-train-steps 2 --checkpoints-total-limit 1 \
        --init-lora "output/checkpoint-1/$RESULT" "${LATEST[@]}"
    contains "$stderr" "--init-lora has no effect"
    cmp given.json output/config.json
    [ -f "output/checkpoint-1/$RESULT" ]
}

@test "two roll-backs to one checkpoint keep every adapter" {
    lora --checkpointing-steps 1 --max-train-steps 2
    for rate in 2e-4 3e-4; do
        cp output/adapters/output-2.safetensors before-$rate
        rm -r output/checkpoint-2 output/status.json
        lora --learning-rate $rate "${LATEST[@]}"
    done
    cmp before-2e-4 output/adapters/superseded/output-2.safetensors
    cmp before-3e-4 output/adapters/superseded/output-2.2.safetensors
}

@test "a single file is reused by its content, whatever its date" {
    single=(--save-format single-file --learning-rate 1e-2)
    lora "${single[@]}" --max-train-steps 2
    cp output/output.safetensors step-2
    touch -d tomorrow output/output.safetensors
    lora "${single[@]}" --max-train-steps 4
    dit-lora merge --model "$MODEL" output step-4.safetensors
    run -1 same_tensors step-2 step-4.safetensors
    same_tensors output/output.safetensors step-4.safetensors

    cp step-2 output/output.safetensors
    lora "${single[@]}" --max-train-steps 4
    same_tensors output/output.safetensors step-4.safetensors
    touch -d 2001-01-01 output/output.safetensors
    lora "${single[@]}" --max-train-steps 4
    [ "$(date -r output/output.safetensors +%Y)" = 2001 ]
    # A run that keeps no record of what it wrote, as in the first release, is left as it is too.
    mkdir unrecorded
    cp -r output unrecorded
    rm unrecorded/output/.written.json
    before=$(tree_hash unrecorded)
    lora "${single[@]}" --max-train-steps 4 --output-dir unrecorded/output
    [ "$(tree_hash unrecorded)" = "$before" ]
    lora "${single[@]}" --max-train-steps 4 --save-precision fp16
    [ "$(tensor_types output/output.safetensors)" = F16 ]
}

@test "a finished run takes another type and metadata, as if it had started with them" {
    common=(--max-train-steps 2 --lora-alpha 3 --use-ema)
    lora "${common[@]}"
    for form in "--save-precision fp16" "--save-precision fp32 --metadata-author me" "--no-metadata"; do
        read -ra flags <<<"$form"
        rm -rf fresh
        lora "${common[@]}" "${flags[@]}" --output-dir fresh --output-name output
        lora "${common[@]}" "${flags[@]}"
        for file in "$RESULT" pytorch_lora_weights_ema.safetensors README.md; do
            cmp {fresh,output}/"$file"
        done
    done
    before=$(tree_hash output)
    train "${LATEST[@]}"
    [ "$(tree_hash output)" = "$before" ]
    rm -r output/checkpoint-2
    lora "${common[@]}" --save-precision fp16
    [ "$(tensor_types "output/$RESULT")" = F16 ]

    full --max-train-steps 1 --output-dir model
    full --max-train-steps 1 --output-dir model --save-precision fp32
    full --max-train-steps 1 --output-dir wide --save-precision fp32
    [ "$(tensor_types "model/$WEIGHTS")" = F32 ]
    cmp {model,wide}/$WEIGHTS
    [ "$(tensor_types "model/checkpoint-1/$WEIGHTS")" = BF16 ]
}

@test "a result in kohya's layout takes diffusers' without its checkpoint" {
    for targets in to_v all+ffs; do
        common=(--rank 2 --lora-target "$targets" --max-train-steps 1 --output-name bear)
        train "${common[@]}" --output-dir "plain-$targets"
        train "${common[@]}" --output-dir "$targets" --save-format kohya
        rm -r "$targets/checkpoint-1"
        train "${common[@]}" --output-dir "$targets"
        cmp {plain-,}"$targets/$RESULT"
    done
}

@test "a checkpoint that lacks a checksum is damaged, and a file that it lacks is named" {
    full --max-train-steps 1 --optimizer adafactor
    cp output/checkpoint-1/checkpoint.json record
    jq 'del(.position_checksum)' record >output/checkpoint-1/checkpoint.json
    leaves_alone output 1 "has no position_checksum" full --max-train-steps 2 --optimizer adafactor
    jq 'del(.checksums[.weights])' record >output/checkpoint-1/checkpoint.json
    leaves_alone output 1 "has no checksum for $WEIGHTS" full --max-train-steps 2 --optimizer adafactor

    lora --max-train-steps 1 --output-dir moved
    mv "moved/checkpoint-1/$RESULT" .
    leaves_alone moved 1 "moved/checkpoint-1/$RESULT is missing" lora --max-train-steps 2 --output-dir moved
}

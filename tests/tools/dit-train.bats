#!/usr/bin/env bats
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training
load ../faults/shim

# The metrics without their timings.
metrics() {
    jq -c 'del(.seconds)' "$1/metrics.jsonl"
}

same_run() {
    cmp "$1/$RESULT" "$2/$RESULT"
    [ "$(metrics "$1")" = "$(metrics "$2")" ]
}

@test "a run leaves its adapters, checkpoints, metrics and status, and the cache as it was" {
    before=$(tree_hash cache)
    run -0 --separate-stderr train --max-train-steps 5 --checkpointing-steps 2 --validation-steps 3 \
        --checkpoints-total-limit 2 --output-name bear
    [ "$output" = "$(printf 'output/adapters/bear-%d.safetensors\n' 2 3 4 5)" ]
    [ -z "$stderr" ]
    [ "$(echo output/checkpoint-*)" = "output/checkpoint-4 output/checkpoint-5" ]
    cmp "output/$RESULT" output/adapters/bear-5.safetensors
    [ "$(tensor_types "output/$RESULT")" = BF16 ]
    jq -se 'map(.step) == [1,2,3,4,5] and all(.loss > 0 and .grad_norm > 0 and .lr == 1e-4 and .seconds > 0)' \
        output/metrics.jsonl
    jq -e '.state == "finished" and .step == 5' output/status.json
    [ "$(tree_hash cache)" = "$before" ]
}

@test "a folder's long name is cut between characters to name the adapters" {
    name=$(printf '猫%.0s' {1..83})
    train --max-train-steps 1 --output-dir "$name"
    [ -f "$name/adapters/$(printf '猫%.0s' {1..53})-1.safetensors" ]
}

@test "the loss falls" {
    train --max-train-steps 42 --learning-rate 5e-3 --timestep-sampling sigmoid --sigmoid-scale 0
    jq -se 'map(.loss) | (.[35:] | add) < 0.8 * (.[:7] | add)' output/metrics.jsonl
}

@test "fp32 runs and --save-precision decide the adapter's type" {
    train --max-train-steps 1 --mixed-precision no --output-dir wide
    [ "$(tensor_types "wide/$RESULT")" = F32 ]
    train --max-train-steps 1 --save-precision fp16
    [ "$(tensor_types "output/$RESULT")" = F16 ]
}

@test "every image trains in every epoch, whatever the batch" {
    for batch in 4 8; do
        train --num-train-epochs 3 --train-batch-size $batch --output-dir "b$batch"
        jq -se --argjson b $batch 'length == (21 / $b | ceil) and all(.samples | length == $b) and
            ([.[].samples[]] | [.[0:7], .[7:14], .[14:21]] | all(unique | length == 7))' "b$batch/metrics.jsonl"
    done
}

@test "steps win over epochs, unless they are 0" {
    train --num-train-epochs 5 --max-train-steps 2 --output-dir a
    train --num-train-epochs 1 --max-train-steps 0 --output-dir b
    [ "$(wc -l <a/metrics.jsonl) $(wc -l <b/metrics.jsonl)" = "2 7" ]
}

@test "accumulation gives the larger batch's steps, across buckets too" {
    common=(--max-train-steps 3 --mixed-precision no --learning-rate 1e-3)
    train "${common[@]}" --train-batch-size 6 --output-dir whole
    train "${common[@]}" --train-batch-size 2 --gradient-accumulation-steps 3 --micro-batch-size 2 --output-dir parts
    jq -ne --slurpfile a whole/metrics.jsonl --slurpfile b parts/metrics.jsonl '[$a, $b] | transpose | length == 3 and
        all(.[0].samples == .[1].samples and (.[0].loss / .[1].loss - 1 | fabs) < 1e-5 and
            (.[0].grad_norm / .[1].grad_norm - 1 | fabs) < 1e-4)'
}

@test "streaming and recomputing change no bit" {
    for precision in bf16 no; do
        common=(--max-train-steps 2 --train-batch-size 2 --mixed-precision "$precision" --init-lora "$LORAS/dev-rank4.safetensors")
        train "${common[@]}" --output-dir "$precision-0"
        n=0
        for levers in "--recompute=all" "--stream-weights=all" "--recompute=all --stream-weights=all"; do
            read -ra flags <<<"$levers"
            train "${common[@]}" "${flags[@]}" --plan --json | jq -e '.streamed_bytes + .recomputed_flops > 0'
            train "${common[@]}" "${flags[@]}" --output-dir "$precision-$((++n))"
            same_run "$precision-0" "$precision-$n"
            cmp "$precision"-{0,$n}/checkpoint-2/state.safetensors
        done
    done
}

@test "caption dropout trains on the empty prompt" {
    train --dump-step dropped --caption-dropout-probability 1
    train --dump-step kept
    run -1 cmp -s dropped kept
    train --dump-step again --caption-dropout-probability 1 --stream-weights all
    cmp dropped again
    [ ! -e output ]

    cp -r "$ROOT/tests/data/images" blank
    find blank -name '*.txt' -exec truncate -s 0 {} +
    echo "a red circle" >blank/wide/wide-0.txt
    dit-bucket blank --resolution 64 --bucket-reso-steps 16 --minimum-image-size 16 --quiet >/dev/null 2>&1
    train --max-train-steps 7 --learning-rate 0 --output-dir as-captioned
    train --max-train-steps 7 --learning-rate 0 --caption-dropout-probability 1 --output-dir all-dropped
    jq -ne --slurpfile a as-captioned/metrics.jsonl --slurpfile b all-dropped/metrics.jsonl \
        '[$a, $b] | transpose | map(select(.[0].loss != .[1].loss) | .[0].samples[0][:6]) == ["wide_0"]'
}

@test "an extended run equals an unbroken one, past a modulation window" {
    common=(--train-batch-size 3 --gradient-accumulation-steps 2 --caption-dropout-probability 0.3 --lr-warmup-steps 2 --rank 3)
    train "${common[@]}" --max-train-steps 7 --output-dir whole
    train "${common[@]}" --max-train-steps 3 --output-dir parts
    train "${common[@]}" --max-train-steps 7 --output-dir parts
    same_run whole parts

    train "${common[@]}" --max-train-steps 7 --output-dir branch --resume-from-checkpoint parts/checkpoint-3
    cmp {whole,branch}/"$RESULT"
    train --config whole/config.json --output-dir configured
    same_run whole configured
}

@test "a finished run is left as it is, and its result comes back if lost" {
    train --max-train-steps 2
    before=$(tree_hash output)
    mv "output/$RESULT" result
    run -0 train --max-train-steps 2
    [ -z "$output" ]
    cmp result "output/$RESULT"
    [ "$(tree_hash output)" = "$before" ]
    leaves_alone output 2 "is already at step 2, and this run has 1" train --max-train-steps 1
    mkdir empty
    refuses 2 "is already at step 2" train --max-train-steps 2 --output-dir empty --resume-from-checkpoint output/checkpoint-2
}

@test "changed settings are refused by name, or applied with latest" {
    train --max-train-steps 2
    leaves_alone output 2 "--learning-rate was 0.0001 and is now 0.0002" train --max-train-steps 3 --learning-rate 2e-4
    leaves_alone output 2 "already holds a run" train --resume-from-checkpoint none
    leaves_alone output 2 "--lora-rank cannot change" train --rank 4 --resume-from-checkpoint latest
    leaves_alone output 2 "is not a folder" train --resume-from-checkpoint checkpoint-9
    run -0 --separate-stderr train --max-train-steps 3 --learning-rate 2e-4 --resume-from-checkpoint latest
    contains "$stderr" "--learning-rate was 0.0001 and is now 0.0002"
    jq -se 'map(.lr) == [1e-4, 1e-4, 2e-4]' output/metrics.jsonl
    leaves_alone output 2 "would overwrite the run" train --resume-from-checkpoint output/checkpoint-2
    bucket --repeats 2
    leaves_alone output 2 "the samples changed" train --max-train-steps 4 --learning-rate 2e-4
    rm -r output/checkpoint-*
    leaves_alone output 2 "holds a finished adapter" train --resume-from-checkpoint latest --max-train-steps 4
}

@test "a user's own config.json in the output folder is not overwritten" {
    mkdir output
    echo '{"max_train_steps": 1, "instance_prompt": "sks"}' >output/config.json
    refuses 2 "holds a config.json that is no run's" train --config output/config.json
    jq -e '.instance_prompt == "sks"' output/config.json
}

@test "a branch that was killed before its first checkpoint starts again from the named one" {
    train --max-train-steps 2 --checkpointing-steps 1
    branch=(--max-train-steps 2 --output-dir branch --resume-from-checkpoint output/checkpoint-1)
    train "${branch[@]}"
    rm -r branch/checkpoint-2 "branch/$RESULT"
    train "${branch[@]}"
    cmp {output,branch}/"$RESULT"
    [ "$(jq .step branch/metrics.jsonl)" = 2 ]
}

@test "a damaged checkpoint is named and passed over, and a newer format is refused" {
    train --max-train-steps 4 --checkpointing-steps 2 --output-dir whole
    cp -r whole output
    rm "output/$RESULT"
    truncate -s 20000 output/checkpoint-4/state.safetensors
    run -0 --separate-stderr train --max-train-steps 4
    contains "$stderr" "checkpoint-4/state.safetensors does not match its checksum"
    same_run whole output
    sed -i 's/"version": 1/"version": 99/' output/checkpoint-4/checkpoint.json
    leaves_alone output 2 "format version 99" train --max-train-steps 5
}

@test "SIGTERM saves and stops, a second trainer is kept out, and the rerun goes on exactly" {
    "${UNDER_SHIM[@]}" FAULT=STOP FAULT_AT=3 FAULT_ONLY=metrics.jsonl dit-train --device cpu --threads 1 --quiet \
        --max-train-steps 100000 --checkpointing-steps 100000 >/dev/null 3>&- &
    trainer=$!
    wait_until_stopped $trainer
    run --separate-stderr train
    kill -TERM $trainer
    kill -CONT $trainer
    wait $trainer || stopped=$?
    [ "$status $stopped" = "1 75" ]
    contains "$stderr" "another dit-train is writing to output"
    jq -e '.state == "stopped"' output/status.json
    steps=$(($(jq .step output/status.json) + 2))
    train --max-train-steps $steps
    train --max-train-steps $steps --output-dir whole
    same_run whole output
}

@test "a signal exits 75 from the moment that loading begins" {
    mkfifo messages
    dit-train --device cpu --threads 1 --max-train-steps 100000 --checkpointing-steps 100000 >/dev/null 2>messages 3>&- &
    trainer=$!
    {
        read -r plan
        kill -TERM $trainer
        rest=$(cat)
    } <messages
    wait $trainer || stopped=$?
    contains "$plan" "planned peak"
    contains "$rest" "stopped by a signal"
    [ "$stopped" = 75 ]
}

@test "a full disk during a save leaves the older checkpoint, and nothing partial" {
    train --max-train-steps 1
    limited() (
        trap '' XFSZ
        ulimit -f $(($(stat -c %s output/checkpoint-1/state.safetensors) / 2048))
        train --max-train-steps 2
    )
    refuses 1 "state.safetensors" limited
    [ "$(echo output/*checkpoint* output/.*checkpoint*)" = "output/checkpoint-1 output/.*checkpoint*" ]
    train --max-train-steps 2
    train --max-train-steps 2 --output-dir whole
    same_run whole output
}

@test "steps without a finite gradient are skipped, and twenty end the run" {
    run -1 --separate-stderr train --max-train-steps 50 --learning-rate 1e6 --force --adam-weight-decay 100
    contains "$stderr" "is skipped: its gradient is not finite; samples"
    contains "${stderr_lines[-1]}" "20 steps in a row"
    [ ! -e "output/$RESULT" ]
    jq -e '.state == "failed"' output/status.json
}

@test "--init-lora keeps the file's strength, whatever its alpha and the run's" {
    file=$LORAS/dev-rank3-alpha6.safetensors
    common=(--max-train-steps 1 --learning-rate 0 --mixed-precision no)
    train "${common[@]}" --init-lora "$file" --output-dir plain
    train "${common[@]}" --init-lora "$file" --lora-alpha 12 --output-dir scaled
    train "${common[@]}" --init-lora "scaled/$RESULT" --output-dir saved
    train "${common[@]}" --output-dir none
    same_tensors {plain,scaled}/"$RESULT"
    [ "$(jq .loss plain/metrics.jsonl)" = "$(jq .loss saved/metrics.jsonl)" ]
    [ "$(jq .loss plain/metrics.jsonl)" != "$(jq .loss none/metrics.jsonl)" ]
}

@test "an adapter that does not belong is refused, naming its keys" {
    sed 's/transformer_blocks.1.attn.to_k.lora_B/transformer_blocks.1.attn.to_k.lora_X/' "$LORAS/dev-rank4.safetensors" >renamed
    refuses 1 "to_k.lora_X.weight" train --init-lora renamed
    sed 's/transformer_blocks.1.attn.to_k.lora/transformer_blocks.7.attn.to_k.lora/g' "$LORAS/dev-rank4.safetensors" >deeper
    refuses 1 "transformer_blocks.7.attn.to_k.lora_A.weight" train --init-lora deeper
    refuses 2 "has rank 4" train --init-lora "$LORAS/dev-rank4.safetensors" --rank 8
    [ ! -e output ]
}

@test "a missing or mismatched cache, model or flag is named with its remedy, and nothing is written" {
    refuses 1 "dit-bucket" train --cache nowhere
    bucket --cache bare
    refuses 1 "dit-vae-encode" train --cache bare
    dit-vae-encode --cache bare --model "$MODEL" --device cpu --quiet
    refuses 1 "dit-text-encode" train --cache bare
    refuses 1 "run dit-text-encode with the same --model" train --model flux1-dev
    refuses 2 "run dit-bucket" train --resolution 512
    refuses 2 "run dit-text-encode" train --max-sequence-length 77
    refuses 2 "--force" train --learning-rate 1
    refuses 2 "--output-name" train --output-name ../up
    refuses 2 "one bucket" train --dump-step dump --train-batch-size 5
    refuses 2 "--plan" train --gpu h100
    refuses 1 "give --memory-budget" train --memory-budget 1M
    refuses 1 "make room" train --max-train-steps 1000000000 --checkpointing-steps 1

    mkdir copy
    cp -rL "$MODEL/transformer" copy
    jq '.num_single_layers = 3' "$MODEL/transformer/config.json" >copy/transformer/config.json
    refuses 1 "single_transformer_blocks.2" train --model copy
    cp "$MODEL/transformer/config.json" copy/transformer
    shard=$(find copy -name '*00002*')
    truncate -s -100 "$shard"
    refuses 1 "${shard##*/}" train --model copy
    [ ! -e output ]
}

@test "a folder with the transformer alone is enough" {
    mkdir copy
    cp -rL "$MODEL/transformer" copy
    train --max-train-steps 1 --model copy --output-dir moved
    train --max-train-steps 1
    same_tensors {moved,output}/"$RESULT"
}

@test "the plan for the real model needs no cache, download or GPU" {
    plan() {
        dit-train --plan --json --cache none --model flux1-dev --resolution 1024 "$@"
    }
    # 163.6 TFLOP for the frozen model, and a little for the adapter.
    plan --gpu h100 | jq -e '.fits and .precision == "bf16" and .streamed_bytes == 0 and .recomputed_flops == 0 and
        .step_flops > 163.6e12 and .step_flops < 166e12'
    plan --gpu rtx-4090 | jq -e '.fits and .device_bytes <= 24564 * 1048576'
    plan --gpu rtx-4090 --memory-budget 6G | jq -e '.fits and .device_bytes <= 6 * 1073741824 and .streamed_bytes > 0'
    run -1 --separate-stderr plan --gpu rtx-4090 --recompute none
    jq -e '.fits == false' <<<"$output"
    contains "$stderr" "drop --recompute none"
    refuses 2 "a100-80g" plan --gpu voodoo
}

@test "the plan counts each save once, and its counts do not wrap" {
    plan() {
        train --plan --json "$@"
    }
    [ "$(plan --validation-steps 250 | jq .disk_bytes)" = "$(plan | jq .disk_bytes)" ]
    run -0 --separate-stderr plan --cache none --model flux1-dev --gpu h100 --resolution 8192 --train-batch-size 256 \
        --model-type full --max-train-steps 1000000000 --checkpointing-steps 1 --checkpoints-total-limit 0
    jq -e '.disk_bytes > 9e18 and .step_flops > 9e18' <<<"$output"
}

@test "the peak resident size stays within --memory-budget" {
    ! is_sanitized || skip "the sanitizers have memory of their own"
    mkdir -p wide/transformer
    jq '.num_attention_heads = 6' "$MODEL/transformer/config.json" >wide/transformer/config.json
    common=(--model wide --resolution 256 --max-train-steps 1 --json)
    roomy=$(train "${common[@]}" --plan | jq .device_bytes)
    budget=$((roomy / 1048576 - 60))
    train "${common[@]}" --memory-budget ${budget}M --benchmark >result
    jq -e ".peak_bytes <= $budget * 1048576 and .seconds_per_step > 0 and .tflops > 0" result
}

@test "it links no encoder, tokenizer or image library" {
    run -0 nm "$DIT_BIN/dit-train"
    contains "$output" flux1_architecture
    run -1 grep -E ' [TU] (vae_build|t5_|clip_|tokenizer_|image_|png_|jpeg_|exif_|unigram_)' <<<"$output"
    run -0 readelf -d "$DIT_BIN/dit-train"
    run -1 grep -E 'png|jpeg|exif|cuda|cublas' <<<"$output"
}

#!/usr/bin/env bats
# Which options a run of dit-train has: those given, those that a resume inherits, and those given in vain.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training
load ../faults/shim

LATEST=(--resume-from-checkpoint latest)
RECIPE=(--rank 2 --lora-target to_v --output-name bear --learning-rate 1e-3 --lr-scheduler linear --lr-scaling linear
    --train-batch-size 2 --save-precision fp32 --metadata-title Bear --max-train-steps 4)

stopped_after_two() {
    run -75 with_fault FAULT=TERM FAULT_AT=2 FAULT_ONLY="write $(pwd -P)/output/metrics.jsonl" \
        dit-train --device cpu --threads 1 "$@"
}

@test "what is not given again comes from the run, or from the checkpoint that is named" {
    mv cache elsewhere
    train "${RECIPE[@]}" --cache elsewhere --output-dir whole
    stopped_after_two "${RECIPE[@]}" --cache elsewhere
    leaves_alone output 2 "holds another run" train --cache elsewhere --rank 2 --lora-target to_v
    cp -r output/checkpoint-2 alone
    run -1 grep -rF "$PWD" alone/checkpoint.json

    run -0 --separate-stderr train "${LATEST[@]}"
    [ "$output$stderr" = output/adapters/bear-4.safetensors ]
    train --resume-from-checkpoint alone --cache elsewhere --output-dir branch
    cmp {whole,output}/"$RESULT"
    cmp {whole,branch}/"$RESULT"

    train "${LATEST[@]}" --max-train-steps 5
    [ -f output/adapters/bear-5.safetensors ]
    jq -se '.[4].lr - 2e-3 / 5 | fabs < 1e-12' output/metrics.jsonl
    # Epochs take the place of the run's steps: 14 samples, 2 a step.
    train "${LATEST[@]}" --num-train-epochs 2
    jq -e '.step == 7' output/status.json
}

@test "a run that kept no list of its options, as in the first release, hands them on too" {
    train "${RECIPE[@]}" --output-dir whole
    stopped_after_two "${RECIPE[@]}"
    for record in output/{run,checkpoint-2/checkpoint}.json; do
        jq 'del(.options)' "$record" >older
        mv older "$record"
    done
    train --resume-from-checkpoint output/checkpoint-2 --output-dir branch
    train "${LATEST[@]}"
    cmp {whole,output}/"$RESULT"
    cmp {whole,branch}/"$RESULT"
}

@test "a resume does without the adapter that the run began with" {
    cp "$LORAS/dev-rank4.safetensors" start
    train --init-lora start --max-train-steps 1
    rm start
    run -0 --separate-stderr train "${LATEST[@]}" --max-train-steps 2
    [ -z "$stderr" ]
    train --init-lora "$LORAS/dev-rank4.safetensors" --max-train-steps 3
}

@test "a change that comes after the last step is named as having no effect" {
    train --max-train-steps 2 --checkpointing-steps 1 --rank 2
    run -0 --separate-stderr train "${LATEST[@]}" --max-train-steps 1 --checkpoints-total-limit 1
    contains "$stderr" "is at step 2 already, past the 1"
    contains "$stderr" "--checkpoints-total-limit has no effect"
    run -0 --separate-stderr train "${LATEST[@]}" --learning-rate 1e-3
    contains "$stderr" "no effect without a larger --max-train-steps: --learning-rate was"
}

@test "the guard sees the learning rate that is used" {
    refuses 2 "--lr-scaling makes 0.108, would wreck" train --learning-rate 0.009 --lr-scaling linear --train-batch-size 12
    refuses 2 "--lr-end 0.5 would wreck" train --lr-scheduler polynomial --lr-end 0.5
    train --plan --optimizer prodigy --learning-rate 0.05 --lr-scaling linear --train-batch-size 4
    [ ! -e output ]
}

@test "a run whose every step is skipped fails, and leaves no result" {
    mkdir broken
    cp -rL "$MODEL/transformer" broken
    for shard in broken/transformer/*.safetensors; do
        head -c 256 /dev/zero | tr '\0' '\377' |
            dd of="$shard" bs=1 seek="$(header_bytes "$shard")" conv=notrunc status=none
    done
    for _ in 1 2; do
        refuses 1 "all 10 steps were skipped" train --model broken --rank 2 --max-train-steps 10 --checkpointing-steps 4
    done
    [ ! -e "output/$RESULT" ]
    jq -e '.state == "failed"' output/status.json
}

@test "an option that the others, the model or the data leave no effect is named" {
    while read -r named flags; do
        read -ra flags <<<"$named $flags"
        run -0 --separate-stderr train --plan "${flags[@]}"
        contains "$stderr" "$named has no effect"
        [ "${#stderr_lines[@]}" = 1 ]
    done <<'END'
--adam-beta1 0.8 --optimizer adafactor
--prodigy-beta3 0.5
--logit-mean 1
--training-shift 2 --timestep-sampling shift
--lr-power 2 --lr-scheduler cosine
--lora-alpha 4 --model-type full
--num-train-epochs 2 --max-train-steps 3
--checkpointing-epochs 2 --checkpointing-steps 3
--ema-decay 0.9
--prior-loss-weight 0.5
--training-comment hello --no-metadata
END
    run -0 --separate-stderr train --plan --cache none --resolution 256 --model sd3-medium --gpu h100 \
        --discrete-flow-shift 2 --guidance-scale 2
    [ "$stderr" = "dit-train: warning: --guidance-scale has no effect on a model without a guidance input" ]
}

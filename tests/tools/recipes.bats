#!/usr/bin/env bats
# Rates and ranks by layer, the base's prediction as a target, and Prodigy's metrics. tests/parity compares their steps
# with PyTorch's.
# shellcheck disable=SC2154 # bats sets the variables

load helpers
load training
load tensor-files

@test "groups with the run's own rate train as one group does, with each AdamW and in a full fine-tune" {
    for flags in "--rank 3" "--rank 3 --optimizer adamw8bit --use-ema" "--model-type full --max-grad-norm 0"; do
        rm -rf one groups
        # shellcheck disable=SC2206 # several words
        run_flags=($flags --learning-rate 1e-3 --max-train-steps 3 --mixed-precision no --output-name a)
        train "${run_flags[@]}" --output-dir one
        train "${run_flags[@]}" --output-dir groups --lr-pattern to_q=1e-3
        cmp {one,groups}/checkpoint-3/state.safetensors
    done
}

@test "a rate of 0 leaves a layer as it was" {
    train --model-type full --lr-pattern 'single_*=0' --mixed-precision no --dump-step dump
    bytes() { header dump | jq -r --arg key "$1" '.[$key].data_offsets | "-j \(.[0]) -N \(.[1] - .[0])"'; }
    # shellcheck disable=SC2046 # several words
    values() { od -v -An $(bytes "$1.attn.to_q.weight") <(tensor_data dump) | cksum; }
    [ "$(values param.single_transformer_blocks.0)" = "$(values updated.single_transformer_blocks.0)" ]
    [ "$(values param.transformer_blocks.0)" != "$(values updated.transformer_blocks.0)" ]
}

@test "a run with ranks by layer is written again, and goes on, at the same strength" {
    flags=(--rank 2 --rank-pattern 'to_k=8' --learning-rate 1e-2 --max-train-steps 2 --output-name a)
    for alpha in "" --lora-alpha=4; do
        rm -rf direct output
        train "${flags[@]}" ${alpha:+"$alpha"} --output-dir direct --save-precision fp32
        train "${flags[@]}" ${alpha:+"$alpha"}
        train "${flags[@]}" ${alpha:+"$alpha"} --save-precision fp32
        same_tensors {direct,output}/"$RESULT"
    done
    dit-lora info --json direct | jq -e '.rank == [2, 8]'
    train "${flags[@]}" --init-lora direct --learning-rate 0 --save-precision fp32 --output-dir further
    agrees {direct,further}/"$RESULT"
}

@test "flags that cannot work are refused by name" {
    refuses 2 "--rank-pattern: to_x is none" train --rank-pattern to_x=4
    refuses 2 "--lr-pattern: ff.* is none" train --lora-target to_q --lr-pattern 'ff.*=1e-4'
    refuses 2 "leaves out every layer" train --rank-pattern '*=0'
    refuses 2 "whole number" train --rank-pattern to_q=1.5
    refuses 2 "from 0 to 0.01" train --lr-pattern to_q=2
    refuses 2 "Prodigy finds one" train --optimizer prodigy --loraplus-ratio 4
    refuses 2 "which a LoKr lacks" train --use-lokr --loraplus-ratio 4
    refuses 2 "swap them" train --min-sigma 0.8 --max-sigma 0.2
    refuses 2 "--reg-target base is for an adapter" train --model-type full --reg-target base
}

@test "the copies of --preserve-class start at no loss, unless their images are asked for" {
    bucket --trigger-word sks --preserve-class ring --caption-strategy instanceprompt --instance-prompt "a sks"
    dit-text-encode --device cpu --quiet >/dev/null
    still=(--learning-rate 0 --mixed-precision no --max-train-steps 14)
    losses() { jq -s "map(select(.samples[0] | endswith(\"_class\") == $1).loss)" "$2/metrics.jsonl"; }
    train "${still[@]}" --output-dir base
    losses true base | jq -e 'length == 7 and max < 1e-9'
    train "${still[@]}" --output-dir image --reg-target image
    losses true image | jq -e 'min > 0.1'
    diff <(losses false base) <(losses false image)
    refuses 2 --preserve-class train --model-type full
    refuses 2 --reg-target train "${still[@]}" --output-dir image --max-train-steps 20

    plan() { dit-train --plan --json --gpu h100 --model-variant flux1-dev "$@" 2>/dev/null | jq .seconds_per_step; }
    jq -en "$(plan) > 1.1 * $(plan --reg-target image)"
}

@test "Prodigy's metrics have its estimate, and the step that it took" {
    train --optimizer prodigy --prodigy-use-bias-correction=false --learning-rate 0.5 --max-train-steps 30 --rank 2
    jq -se '.[-1].d > 2 * .[0].d and ([.[:-1], .[1:]] | transpose | all(.[1].step_size / .[0].d - 0.5 | fabs < 1e-6))' \
        output/metrics.jsonl
}

@test "a plan without a cache does not take an epoch for one step" {
    plan() { dit-train --plan --json --cache none --gpu h100 --model flux1-dev --resolution 512 "$@" 2>/dev/null | jq .disk_bytes; }
    [ "$(plan --checkpointing-epochs 1 --validation-epochs 1)" = "$(plan)" ]
}

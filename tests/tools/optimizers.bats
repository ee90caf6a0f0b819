#!/usr/bin/env bats
# dit-train's optimizers and EMA. tests/parity/optimizers.c checks their arithmetic.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training

OPTIMIZERS=(adamw adamw_bf16 adamw8bit adafactor prodigy)
EMA_RESULT=pytorch_lora_weights_ema.safetensors

# state_types FOLDER PREFIX: the number types of those tensors in its first checkpoint's state.
state_types() {
    local file=$1/checkpoint-1/state.safetensors
    head -c $((8 + $(od -An -N8 -tu8 "$file"))) "$file" | tail -c +9 |
        jq -r --arg prefix "$2" '[to_entries[] | select(.key | startswith($prefix)).value.dtype] | unique | join(" ")'
}

# state_size FOLDER PREFIX: the sum of the magnitudes in those fp32 tensors of its first checkpoint's state.
state_size() {
    local file=$1/checkpoint-1/state.safetensors data start end
    data=$((8 + $(od -An -N8 -tu8 "$file")))
    head -c $data "$file" | tail -c +9 |
        jq -r --arg prefix "$2" 'to_entries[] | select(.key | startswith($prefix)).value.data_offsets | @tsv' |
        while read -r start end; do od -An -v -w4 -f -j $((data + start)) -N $((end - start)) "$file"; done |
        awk '{ sum += $1 < 0 ? -$1 : $1 } END { print sum }'
}

resumes_exactly() {
    for optimizer in "${OPTIMIZERS[@]}"; do
        flags=(--optimizer "$optimizer" --use-ema "$@")
        train "${flags[@]}" --max-train-steps 4 --output-dir "whole-$optimizer"
        train "${flags[@]}" --max-train-steps 2 --output-dir "parts-$optimizer"
        train "${flags[@]}" --max-train-steps 4 --output-dir "parts-$optimizer" --threads 2
        [ "$(tree_hash "whole-$optimizer/checkpoint-4")" = "$(tree_hash "parts-$optimizer/checkpoint-4")" ]
    done
    # No two of them are the same optimizer.
    [ "$(cksum whole-*/checkpoint-4/state.safetensors | cut -d' ' -f1 | sort -u | wc -l)" -eq ${#OPTIMIZERS[@]} ]
}

@test "each optimizer resumes an adapter and its average exactly" {
    resumes_exactly --mixed-precision bf16 --use-dora --lora-rank 35
}

@test "each optimizer resumes a full fine-tune and its average exactly" {
    resumes_exactly --mixed-precision bf16 --model-type full
}

@test "only a full fine-tune in bf16 goes without fp32 weights, and only with the lean optimizers" {
    one=(--max-train-steps 1 --save-precision fp16)
    for optimizer in "${OPTIMIZERS[@]}"; do
        train "${one[@]}" --optimizer "$optimizer" --mixed-precision bf16 --model-type full --output-dir "$optimizer"
    done
    [ "$(for optimizer in "${OPTIMIZERS[@]}"; do state_types "$optimizer" param.; done | xargs)" = "F32 BF16 BF16 BF16 F32" ]
    [ "$(state_types adamw_bf16 exp_avg)" = BF16 ]
    [ "$(state_types adamw8bit exp_avg)" = "F32 U8" ]
    train "${one[@]}" --optimizer adafactor --mixed-precision no --model-type full --output-dir exact
    train "${one[@]}" --optimizer adamw_bf16 --mixed-precision bf16 --output-dir adapter
    [ "$(state_types exact param.) $(state_types adapter param.)" = "F32 F32" ]
}

@test "after one step, each moment is 1 - beta times the gradient or its square" {
    train --max-train-steps 1 --lora-target to_v --output-dir usual
    train --max-train-steps 1 --lora-target to_v --output-dir other --adam-beta1 0.5 --adam-beta2 0.99
    jq -en "$(state_size other exp_avg.) / $(state_size usual exp_avg.) - 0.5 / 0.1 | fabs < 1e-3"
    jq -en "$(state_size other exp_avg_sq.) / $(state_size usual exp_avg_sq.) - 0.01 / 0.001 | fabs < 1e-3"
}

@test "a full fine-tune with adamw takes 16 bytes a weight, and 18 to add up passes" {
    planned() {
        "$DIT_BIN/dit-train" --plan --json --model flux1-dev --resolution 256 --gpu h100 --model-type full \
            --host-memory 1T "$@" | jq '(.device_bytes + .host_bytes) / 11901408320 | floor'
    }
    [ "$(planned)" -eq 16 ]
    [ "$(planned --train-batch-size 2)" -eq 16 ]
    [ "$(planned --gradient-accumulation-steps 2 --micro-batch-size 1)" -eq 18 ]
}

@test "the average is written beside the weights, differs from them, and does not change them" {
    common=(--max-train-steps 3 --learning-rate 1e-2 --mixed-precision no)
    train "${common[@]}" --output-dir plain
    train "${common[@]}" --use-ema --output-dir averaged
    [ ! -e plain/$EMA_RESULT ]
    cmp {plain,averaged}/"$RESULT"
    run -1 cmp -s averaged/{"$RESULT",$EMA_RESULT}
    train --max-train-steps 1 --init-lora averaged/$EMA_RESULT --output-dir on-top
}

@test "a run cannot change its optimizer or gain an average" {
    train --max-train-steps 1
    again=(train --max-train-steps 2 --resume-from-checkpoint latest)
    leaves_alone output 2 "--optimizer cannot change" "${again[@]}" --optimizer adamw_bf16
    leaves_alone output 2 "--use-ema cannot change" "${again[@]}" --use-ema
}

@test "the learning rate's default and limits follow the optimizer" {
    train --max-train-steps 1 --output-dir 1
    train --max-train-steps 1 --output-dir 2 --model-type full
    train --max-train-steps 1 --output-dir 3 --model-type full --optimizer prodigy
    train --max-train-steps 1 --output-dir 4 --optimizer prodigy --learning-rate 0.01 --force
    jq -se 'map(.lr) == [1e-4, 1e-5, 1, 0.01]' {1,2,3,4}/metrics.jsonl
    refuses 2 "would stall Prodigy" train --optimizer prodigy --learning-rate 1e-4
    refuses 2 "would wreck an Adafactor run" train --optimizer adafactor --learning-rate 1
    refuses 2 "would wreck an AdamW run" train --optimizer adamw8bit --learning-rate 1
    [ ! -e output ]
}

@test "a full fine-tune that does not fit is pointed to a leaner optimizer, if there is one" {
    plan=(dit-train --plan --model flux1-dev --resolution 1024 --model-type full)
        run -1 --separate-stderr "${plan[@]}" --gpu rtx-4090 --memory-budget 2600M --optimizer adamw8bit
    [[ $stderr == *"use --optimizer adafactor"* ]]
    run -1 --separate-stderr "${plan[@]}" --gpu rtx-4090 --memory-budget 2400M --optimizer adafactor
    [[ $stderr == *"use --resolution 512"* && $stderr != *--optimizer* ]]
}

#!/usr/bin/env bats
# shellcheck disable=SC2154 # bats sets the variables
load ../ranks/training

every_method() {
    local flags
    for ranks in 2 3 4; do
        for method in "--lora-dropout 0.2" "--base-model-precision int8" "--optimizer prodigy" "--model-type full" \
            "--model-type full --optimizer adafactor" "--model-type full --optimizer prodigy"; do
            echo "$ranks ranks, $method"
            read -ra flags <<<"$method"
            same_step $ranks "$@" "${flags[@]}"
            same_run $ranks "$@" "${flags[@]}"
        done
    done
}

@test "2, 3 and 4 ranks give the single process's result" {
    every_method "${CPU[@]}"
}

@test "2, 3 and 4 simulated GPUs give one GPU's result" {
    need_simulated_nccl
    every_method "${GPU[@]}"
}

@test "sharded and streamed weights change no bit, in any order of the streams" {
    need_simulated_nccl
    command=("${GPU[@]}" --model-type full --use-ema --train-batch-size 2 --micro-batch-size 1 --max-train-steps 2)
    planned() {
        DIT_SIM_ARITHMETIC=0 "${command[@]}" --plan --json --gpus 3 "${@:2}" | jq ".$1"
    }
    most=$(planned device_bytes) least=$(planned device_bytes --memory-budget 1)
    holds "$(planned exchanged_bytes --memory-budget "$least") > $(planned exchanged_bytes)"
    holds "$(planned streamed_bytes --memory-budget "$least") > 0"
    # A plan has an allowance for NCCL, and the ranks measure what it takes.
    run -1 on 3 "${command[@]}" --memory-budget 1
    [[ $output =~ give\ --memory-budget\ ([0-9]+)M ]]
    more=$((BASH_REMATCH[1] * 1024 * 1024 - least))
    most=$((most + more)) least=$((least + more))
    on 3 "${command[@]}" --output-dir roomy
    for setup in "late $least" "copies-first $least" "kernels-first $(((most + least) / 2))" \
        "copies-first $(((4 * most + least) / 5))"; do
        rm -rf output
        DIT_SIM_STREAMS=${setup% *} on 3 "${command[@]}" --memory-budget "${setup#* }"
        cmp {roomy,output}/checkpoint-2/state.safetensors
        cmp {roomy,output}/"$FULL_RESULT"
    done
}

@test "under fp16, the ranks scale the loss together" {
    for method in lora full; do
        steps=("${CPU[@]}" --model-type "$method" --mixed-precision fp16 --max-train-steps 3 --micro-batch-size 1)
        "${steps[@]}" --train-batch-size 4 --output-dir "alone-$method"
        on 2 "${steps[@]}" --train-batch-size 2 --output-dir "ranks-$method"
        differs_by_at_most 1e-5 exp_avg. {alone,ranks}-"$method"/checkpoint-3/state.safetensors
    done
}

@test "runs under mpirun that are killed end as if left alone" {
    "$ROOT/tests/faults/kills.sh" 6 1 mpirun:bf16:lora:{adamw,adamw8bit} mpirun:no:dora:prodigy \
        mpirun:bf16:full:{adamw,adamw_bf16,adamw8bit,adafactor}
}

@test "when a rank dies, hangs or fails, the others stop within the stated deadlines" {
    DIT_DEADLINES=1 bats "$ROOT/tests/ranks/failures.bats"
}

@test "4 A100s of 80 GB fine-tune all of FLUX.1-dev at 1024 px and batch 8, as planned" {
    need_simulated_nccl
    export DIT_SIM_GPU=a100-80g DIT_SIM_ARITHMETIC=0
    command=("${GPU[@]}" --json --model flux1-dev --resolution 1024 --model-type full --train-batch-size 8
        --max-train-steps 2)
    plan=$(on 4 "${command[@]}" --plan)
    jq -e '.fits and .streamed_bytes == 0' <<<"$plan"
    # A weight's 16 bits, and its master, moments and gradient in fp32.
    on 4 "${GPU[@]}" --model flux1-dev --resolution 1024 --model-type full --train-batch-size 8 --plan |
        awk '/trained weights and state/ { held = 4 * $5 * 2^30 } END { exit !(held >= 18 * 11901408320) }'
    DIT_SIM_REPORT=$COUNTS on 4 "${command[@]}" --benchmark
    jq -es --argjson plan "$plan" 'length == 4 and all(.refusals == 0 and .cublas_calls == 0 and
        .peak_device_bytes <= $plan.device_bytes and .op_flops >= 2 * $plan.step_flops and
        (.collective_bytes / (2 * $plan.exchanged_bytes) - 1 | fabs) < 1e-6)' "$COUNTS"
}

#!/usr/bin/env bats
# The described cards of configs/gpus.json.

load ../tools/helpers

CARDS=$ROOT/configs/gpus.json

@test "every card has all its figures, and no two look alike to the planner" {
    jq -e 'all([.compute_capability, .memory_mib, .tflops, .int8_tops, .fp32_tflops, .sustained, .bus_gb_per_s,
            .memory_gb_per_s] | all(numbers // 0 | . > 0))
        and all(.sustained <= 1 and (.fp8_tflops > 0) == (.compute_capability >= 89))
        and all(.driver_name | type == "string" and length > 0)
        and (map([.compute_capability, .memory_mib]) | unique | length) == length' "$CARDS"
}

@test "FLUX.1 at 1024 px fits the smallest card, and the oldest in fp16" {
    local plan=("$DIT_BIN/dit-train" --plan --json --model flux1-dev --resolution 1024 --gpu)
    "${plan[@]}" rtx-4060 | jq -e '.fits and .precision == "bf16" and .device_bytes < 8 * pow(2; 30)'
    "${plan[@]}" t4 | jq -e '.fits and .precision == "fp16" and .device_bytes <= 15 * pow(2; 30)'
}

#!/usr/bin/env bats
# The five tools on Krea 2's real configs, tokenizer and tensors, with random weights. The model takes 35 GB of
# temporary disk; DIT_REAL_SIZE_KREA2 names one that make-random-model has already written.

load ../tools/helpers
load real-size

setup_file() {
    find_model krea2 "${DIT_REAL_SIZE_KREA2:-}"
}

@test "a photo and its prompt are encoded at 256 px, with Qwen3-VL-4B in 1 GiB" {
    mkdir photos
    cp "$SHARED"/data/images/photos/dog_00.jpg photos
    dit-bucket photos --resolution 256 --instance-prompt "a photo of sks dog"
    within 1 dit-vae-encode --model "$MODEL"
    within 1 dit-text-encode --validation-prompt "a photo of sks dog"
    dit-cache verify
}

@test "the transformer takes two steps in 4 GiB" {
    within 4 dit-train --max-train-steps 2
    jq -se 'length == 2 and all(.loss > 0 and .grad_norm > 0)' output/metrics.jsonl
    sed 's/^/# /' output/metrics.jsonl >&3
}

@test "the result is rendered in 2 GiB" {
    within 2 dit-validate output/checkpoint-2 --validation-num-inference-steps 1 --validation-guidance 1 >picture
    [ -s "$(<picture)" ]
}

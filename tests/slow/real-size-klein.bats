#!/usr/bin/env bats
# The five tools on klein 4B's real configs, tokenizer and tensors, with random weights. The model takes 16 GB of
# temporary disk; DIT_REAL_SIZE_KLEIN names one that make-random-model has already written.

load ../tools/helpers
load real-size

setup_file() {
    find_model flux2-klein-4b "${DIT_REAL_SIZE_KLEIN:-}"
}

@test "a photo and its prompt are encoded at 256 px, with Qwen3-4B in 1 GiB" {
    mkdir photos
    cp "$SHARED"/data/images/photos/dog_00.jpg photos
    dit-bucket photos --resolution 256 --instance-prompt "a photo of sks dog"
    within 2 dit-vae-encode --model "$MODEL"
    within 1 dit-text-encode --validation-prompt "a photo of sks dog"
    dit-cache verify
}

@test "the transformer takes a step in 2 GiB" {
    within 2 dit-train --max-train-steps 1
    jq -se 'length == 1 and all(.loss > 0 and .grad_norm > 0)' output/metrics.jsonl
    sed 's/^/# /' output/metrics.jsonl >&3
}

@test "the result is rendered in 2 GiB" {
    within 2 dit-validate output/checkpoint-1 --validation-num-inference-steps 1 >picture
    [ -s "$(<picture)" ]
}

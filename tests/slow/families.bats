#!/usr/bin/env bats
# The families with a language model, with every method, budget and number of ranks, on mixed buckets and captions.
# shellcheck disable=SC2154 # bats sets the variables

load ../sim/helpers
load ../tools/families
load ../ranks/helpers

METHODS=(--model-type=lora "--lora-dropout=0.1 --use-ema" --use-dora "--use-lokr --rank=2" --base-model-precision={fp8,int8,nf4}
    "--matmul-precision=int8 --use-dora" --mixed-precision=fp16 "--mixed-precision=fp16 --model-type=full"
    "--model-type=full --optimizer="{adamw,adamw8bit} "--model-type=full --optimizer=prodigy --learning-rate=1"
    "--model-type=full --optimizer=adamw_bf16 --max-grad-norm=0")

# least_budget COMMAND...: in MiB.
least_budget() {
    { "$@" --memory-budget 1M 2>&1 || true; } | grep -m1 -oP 'give --memory-budget \K[0-9]+'
}

# enlarge FAMILY [SIDE]: in place of the photos' cache, one whose activations take enough memory for a budget to matter.
enlarge() {
    dit-bucket photos --cache "$1" --resolution "${2:-256}" --upscale --bucket-reso-steps 32 --minimum-image-size 16 \
        --enable-wildcard --quiet >/dev/null
    encode "$1" "$1"
}

@test "streaming, recomputing and resuming change no bit, in every method, with masks" {
    # Any picture of the same shape serves as a mask.
    mkdir masks
    cp photos/square/square-0.png masks/square-1.png
    for family in "${FAMILIES[@]}"; do
        train --cache "$family" --max-train-steps 1 --train-batch-size 7 --output-dir "plain-$family"
        list "$family" photos --enable-wildcard --mask-dir masks
        train --cache "$family" --max-train-steps 1 --train-batch-size 7 --output-dir "masked-$family"
        jq -se '.[1].loss < .[0].loss' {plain,masked}-"$family"/metrics.jsonl
        for method in "${METHODS[@]}"; do
            read -ra flags <<<"$method"
            keeps_its_bits "$family" 4 "${flags[@]}" --train-batch-size 2 --micro-batch-size 2
        done
    done
}

@test "over many epochs, every pass that occurs was planned" {
    need_mpi
    # A bucket of one image, which fills a larger pass only where epochs meet.
    rm photos/wide/*.png photos/tall/tall-0.png
    list z-image photos --enable-wildcard
    for batch in 2 3 4 8; do
        flags=(dit-train --device cpu --threads 1 --quiet --cache z-image --max-train-steps 12 --train-batch-size "$batch"
            --micro-batch-size "$batch")
        "${flags[@]}" --lora-target to_v --output-dir "alone-$batch"
        on 2 "${flags[@]}" --model-type full --optimizer adafactor --output-dir "lockstep-$batch"
    done
    [ "$(cat ./*/metrics.jsonl | wc -l)" = 96 ]
}

@test "every budget holds, and gives the same bits" {
    for family in "${FAMILIES[@]}"; do
        # The later families' small models are narrower.
        [[ $family =~ klein|z-image ]] && side=320 || side=1024
        enlarge "$family" "$side"
        for method in lora full; do
            command=(dit-train --device cpu --threads 1 --quiet --cache "$family" --model-type "$method"
                --train-batch-size 2 --micro-batch-size 2 --max-train-steps 4)
            roomy=$(($("${command[@]}" --plan --json | jq .device_bytes) / 2 ** 20 + 2))
            least=$(least_budget "${command[@]}")
            holds "$least < $roomy - 4"
            for budget in "$roomy" $(((2 * roomy + least) / 3)) $(((roomy + 2 * least) / 3)) "$least"; do
                /usr/bin/time -o kib -f %M "${command[@]}" --memory-budget "${budget}M"
                holds "$(<kib) <= $budget * 1024"
                jq -c .checksums output/checkpoint-4/checkpoint.json >>"states-$family-$method"
                rm -r output
            done
            [ "$(sort -u "states-$family-$method" | wc -l)" = 1 ]
        done
    done
}

@test "validation stays within its least budget, and gives the same pictures and loss" {
    for family in "${FAMILIES[@]}"; do
        list "$family" photos --enable-wildcard --validation-split 4
        encode "$family" "$family" --validation-prompt "$(words 3)" --validation-prompt "$(words 140)"
        command=(dit-validate "$LORAS/$family-rank4.safetensors" --cache "$family" --device cpu --threads 1 --quiet
            --validation-num-inference-steps 2 --validation-resolution 256)
        "${command[@]}" --output-dir "roomy-$family"
        least=$(least_budget "${command[@]}" --output-dir "tight-$family")
        /usr/bin/time -o kib -f %M "${command[@]}" --output-dir "tight-$family" --memory-budget "${least}M"
        holds "$(<kib) <= $least * 1024"
        diff -r {roomy,tight}-"$family/validation/$family-rank4"
        cmp {roomy,tight}-"$family"/validation/loss.jsonl
    done
}

# A full fine-tune runs in lockstep, and under a tight budget each text size recomputes other blocks.
@test "two and three ranks take one rank's steps, with room and without" {
    need_mpi
    for family in "${FAMILIES[@]}"; do
        enlarge "$family"
        for method in lora full; do
            command=(dit-train --device cpu --threads 1 --quiet --cache "$family" --mixed-precision no
                --model-type "$method" --max-train-steps 3 --caption-dropout-probability 0.2)
            rm -rf one two three
            "${command[@]}" --train-batch-size 6 --output-dir one
            on 3 "${command[@]}" --train-batch-size 2 --output-dir three
            same_losses one three
            command+=(--train-batch-size 3 --micro-batch-size 1)
            roomy=$(($(on 2 "${command[@]}" --plan --json | jq .device_bytes) / 2 ** 20))
            least=$(least_budget on 2 "${command[@]}")
            on 2 "${command[@]}" --output-dir two --memory-budget "$(((roomy + least) / 2 + 1))M"
            same_losses one two
        done
    done
}

@test "the simulated GPU takes the CPU's steps, and resumes with the same bits" {
    [ -x "$SIM_BIN/dit-train" ] || skip "there is no simulated GPU"
    for family in "${FAMILIES[@]}"; do
        flags=(--cache "$family" --train-batch-size 2 --micro-batch-size 2 --caption-dropout-probability 0.2)
        gpu=("$SIM_BIN/dit-train" --device cuda --threads 1 --quiet --deterministic "${flags[@]}")
        rm -rf cpu whole parts
        train "${flags[@]}" --max-train-steps 4 --output-dir cpu --mixed-precision no
        "${gpu[@]}" --max-train-steps 4 --output-dir whole --mixed-precision fp16
        follows cpu whole
        "${gpu[@]}" --max-train-steps 2 --output-dir parts --mixed-precision fp16
        "${gpu[@]}" --max-train-steps 4 --output-dir parts --mixed-precision fp16 --recompute all --stream-weights all
        cmp {whole,parts}/checkpoint-4/state.safetensors
    done
}

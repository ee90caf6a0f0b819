#!/usr/bin/env bats
# Several ranks give the single process's result. tests/slow/ranks.bats has every combination.
# shellcheck disable=SC2154 # bats sets the variables
load training

@test "LoRA on 3 ranks, from 2 images" {
    same_step 3 "${CPU[@]}"
}

@test "LoRA with dropout on 4 ranks, with uneven buckets" {
    same_run 4 "${CPU[@]}" --lora-dropout 0.2 --caption-dropout-probability 0.3
}

@test "buckets of 5, 3 and 1 images, one of them masked, on 2 and 4 ranks" {
    mkdir photos
    for i in 1 2 3 4 5; do cp "$ROOT/tests/images/colours/red.png" photos/$i.png; done
    for i in 6 7 wide; do cp "$ROOT/tests/images/sizes/wide.png" photos/$i.png; done
    cp "$ROOT/tests/images/sizes/tall.jpg" photos/
    rm cache
    run -0 --separate-stderr dit-bucket photos --resolution 64 --bucket-reso-steps 16 --instance-prompt a \
        --mask-dir "$ROOT/tests/images/masks"
    [ "$(cut -f2 <<<"$output" | xargs)" = '5 samples 3 samples 1 sample' ]
    encode cache
    same_run 2 "${CPU[@]}"
    same_run 4 "${CPU[@]}"
}

@test "pairs among plain images, with a LoRA on 2 ranks and sharded on 3" {
    rm cache
    dit-bucket "$ROOT/tests/data/images" --reference-dir "$ROOT/tests/data/references/first" --resolution 48 \
        --bucket-reso-steps 16 --minimum-image-size 16
    dit-vae-encode --model "$ROOT/tests/data/random-klein" --device cpu --threads 1
    dit-text-encode --max-sequence-length 16 --device cpu --threads 1
    same_run 2 "${CPU[@]}"
    dit-vae-encode --model "$ROOT/tests/data/random-flux3" --device cpu --threads 1
    dit-text-encode --max-sequence-length 160 --device cpu --threads 1
    same_run 3 "${CPU[@]}" --model-type full
}

@test "a LoKr, and preservation with rates by layer, on 2 ranks" {
    rm cache
    dit-bucket "$ROOT/tests/data/images" --resolution 48 --bucket-reso-steps 16 --minimum-image-size 16 \
        --trigger-word sks --preserve-class ring
    encode cache
    same_run 2 "${CPU[@]}" --lr-pattern to_q=1e-3
    same_step 2 "${CPU[@]}" --use-lokr
}

@test "a quantised base on 2 ranks" {
    same_run 2 "${CPU[@]}" --base-model-precision nf4
}

@test "Prodigy on 3 ranks" {
    same_run 3 "${CPU[@]}" --optimizer prodigy
}

@test "a sharded full fine-tune on 4 ranks, from 2 images" {
    same_step 4 "${CPU[@]}" --model-type full
}

@test "a sharded full fine-tune on 3 ranks, with uneven buckets" {
    same_run 3 "${CPU[@]}" --model-type full --use-ema
}

@test "a checkpoint goes on with another number of ranks" {
    steps=("${CPU[@]}" --model-type full --use-ema --mixed-precision no --learning-rate 1e-4)
    "${steps[@]}" --train-batch-size 6 --max-train-steps 3 --output-dir alone
    on 2 "${steps[@]}" --train-batch-size 3 --max-train-steps 1
    on 3 "${steps[@]}" --train-batch-size 2 --max-train-steps 2
    "${steps[@]}" --train-batch-size 6 --max-train-steps 3
    same_result alone output "${steps[@]}"
    differs_by_at_most 1e-5 "" {alone,output}/checkpoint-3/state.safetensors
}

@test "only rank 0 prints, and a step of another size is said" {
    run -0 --separate-stderr on 2 dit-train --device cpu --max-train-steps 1
    [ "$output" = output/adapters/output-1.safetensors ]
    [ -z "$(sort <<<"$stderr" | uniq -d)" ]
    run -0 --separate-stderr on 3 dit-train --device cpu --max-train-steps 2
    contains "$stderr" "a step takes 3 samples, and it took 2"
    [ "$(jq -c '.samples | length' output/metrics.jsonl | xargs)" = "2 3" ]
}

@test "a process that is alone never loads MPI" {
    LD_DEBUG=files run -0 "${CPU[@]}" --max-train-steps 1
    contains "$output" liblmdb
    [[ $output != *libmpi* && $output != *libdit-mpi* ]]
}

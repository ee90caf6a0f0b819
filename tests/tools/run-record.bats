#!/usr/bin/env bats
# What a run records of itself: its images, its metadata and its card.
# shellcheck disable=SC2154 # bats sets stderr

load helpers
load training

SMALL=(--rank 2 --lora-target to_v)

metadata() {
    header "$1" | jq '.__metadata__'
}

@test "a run records the images that it ever trained on, and holds none of them out" {
    bucket --validation-split 3
    train "${SMALL[@]}" --max-train-steps 1
    [ "$(cut -c1-8 output/run-images.txt | uniq -c | xargs)" = "4 trained 3 held-out" ]
    bucket
    train "${SMALL[@]}" --max-train-steps 2 --resume-from-checkpoint latest
    bucket --validation-split 3
    dit-cache gc --quiet
    train "${SMALL[@]}" --max-train-steps 3 --resume-from-checkpoint latest
    [ "$(cut -c1-8 output/run-images.txt | uniq -c | xargs)" = "7 trained" ]

    # A checkpoint takes its own record to another folder.
    train "${SMALL[@]}" --max-train-steps 4 --resume-from-checkpoint output/checkpoint-3 --output-dir late
    cmp {output,late}/run-images.txt
    train "${SMALL[@]}" --max-train-steps 2 --resume-from-checkpoint output/checkpoint-1 --output-dir early
    [ "$(grep -c held-out early/run-images.txt)" = 3 ]
}

@test "the metadata flags go under kohya's keys, and --no-metadata leaves out the training" {
    texts=(--metadata-title T --metadata-author A --metadata-description D --metadata-license L --metadata-tags "a, b"
        --training-comment C)
    train "${SMALL[@]}" --max-train-steps 1 "${texts[@]}"
    metadata "output/$RESULT" | jq -e '[.["modelspec." + ("title", "author", "description", "license", "tags")],
        .ss_training_comment, .ss_steps] == ["T", "A", "D", "L", "a, b", "C", "1"]'
    train "${SMALL[@]}" --max-train-steps 1 "${texts[@]}" --no-metadata --output-dir bare
    [ "$(metadata "bare/$RESULT" | jq -r 'keys[]' | sed s/modelspec.// | xargs)" = \
        "format lora_adapter_metadata architecture author description license tags title" ]
}

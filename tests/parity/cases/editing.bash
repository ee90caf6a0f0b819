# run.sh's cases with references. The images are 80 x 48, and their references 64 x 80 and 96 x 64.
# shellcheck disable=SC2154 # run.sh and klein-z-image.bash set the variables

first=(--reference-dir "$data/references/first")
both=("${first[@]}" --reference-dir "$data/references/second")

encode_pairs() { # NAME MODEL TEXT_LENGTH BUCKET_FLAG...
    [[ -d $work/$1 ]] || encode "$1" "$data/random-$2" "$data/images/wide" "$3" "make it blue" "${small[@]}" "${@:4}"
}

# A prompt is drawn from the references of a pair.
edit_cases_of() { # NAME LORA VALIDATE_FLAG...
    step "$1-lora" "$1" "no bf16" --init-lora "$loras/$2.safetensors" "${steady[@]}" --train-batch-size 2
    sample "$1-sample" "$1" "$loras/$2.safetensors" --validation-resolution 32x16 --validation-num-inference-steps 3 "${@:3}"
}

encode_edits() {
    encode_pairs kontext kontext 16 "${first[@]}"
    encode_pairs klein-edit klein 16 "${both[@]}"
    encode_pairs flux3-edit flux3 160 "${both[@]}"
}

editing_cases() {
    encode_edits
    edit_cases_of kontext dev-rank4
    edit_cases_of klein-edit klein-rank4 --validation-negative-prompt black
    edit_cases_of flux3-edit flux3-rank4
}

editing_live_cases() {
    local name pair=("${steady[@]}" --train-batch-size 2)
    encode_edits
    # References of the image's own size, which need no padding.
    mkdir "$work/swapped"
    cp "$data/images/wide/wide-0.png" "$work/swapped/wide-1.png"
    cp "$data/images/wide/wide-1.png" "$work/swapped/wide-0.png"
    encode_pairs kontext-aligned kontext 16 --reference-dir "$work/swapped"
    edit_cases_of kontext-aligned dev-rank4
    # In FLUX 3 a pass has either padded references or texts of several lengths.
    encode_pairs flux3-aligned flux3 160 --reference-dir "$work/swapped"
    step flux3-aligned-lora flux3-aligned "no bf16" --init-lora "$loras/flux3-rank4.safetensors" "${pair[@]}"
    encode_pairs flux3-short flux3 80 "${both[@]}"
    edit_cases_of flux3-short flux3-rank4
    for name in kontext klein-edit flux3-edit; do
        step "$name-full" "$name" "no bf16 fp16" --model-type full "${pair[@]}"
        results "$name-lora-result" "$name" bf16 --lora-rank 4 --lora-alpha 2 --learning-rate 1e-2
        results "$name-full-result" "$name" bf16 --model-type full --learning-rate 1e-3
    done
    step klein-edit-dora klein-edit no --init-lora "$loras/klein-dora-rank4.safetensors" --use-dora "${steady[@]}" \
        --gradient-accumulation-steps 2
    sample flux3-edit-distilled-sample flux3-edit "$loras/flux3-rank4.safetensors" --validation-resolution 32x48 \
        --model "$data/random-flux3-distilled"
}

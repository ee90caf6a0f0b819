# run.sh's cases for Krea 2, FLUX 3 klein and Qwen-Image 2.1, whose encoder is Qwen3-VL.
# shellcheck disable=SC2154,SC2034 # run.sh and klein-z-image.bash set the variables, and run.sh reads results_size

# Buckets of 64 x 32, which Qwen-Image 2.1 takes too.
tiny=(--resolution 48 --bucket-reso-steps 32 --minimum-image-size 16)
three_steps=(--validation-resolution 32x64 --validation-num-inference-steps 3)

# flux3-rank4 covers the references' blocks too, so only a run with references can train it further.
lora_of() { # FAMILY
    [[ $1 == flux3 ]] && echo "$loras/flux3-text-rank2.safetensors" || echo "$loras/$1-rank4.safetensors"
}

# The cache FAMILY-mixed, with these of captions/ in one bucket.
encode_mixed() { # FAMILY TEXT_LENGTH CAPTION...
    local images=$work/$1-images caption
    [[ ! -d $images ]] || return 0
    mkdir "$images"
    for caption in "${@:3}"; do
        cp "$data/captions/$caption".{png,txt} "$images"
    done
    encode "$1-mixed" "$data/random-$1" "$images" "$2" "a photo of sks" "${tiny[@]}"
}

# The stored cases. Each batch has the empty caption beside a long one.
mixed_cases() { # FAMILY [DISTILLED_MODEL]
    local cache=$1-mixed lora pair=("${steady[@]}" --train-batch-size 2)
    lora=$(lora_of "$1")
    step "$1-dora" "$cache" "no bf16 fp16" --init-lora "$loras/$1-dora-rank4.safetensors" --use-dora "${pair[@]}"
    step "$1-full" "$cache" no --model-type full "${pair[@]}"
    sample "$1-sample" "$cache" "$lora" "${three_steps[@]}" --validation-guidance 2.5 \
        --validation-negative-prompt "$(<"$data/captions/33.txt")"
    [[ -z ${2:-} ]] || sample "$1-distilled-sample" "$cache" "$lora" --validation-resolution 48x16 --model "$data/$2"
}

# Its long caption is cut, and keeps the closing tokens.
krea2_cases() {
    encode_mixed krea2 40 8 65
    mixed_cases krea2 random-krea2-turbo
}

# Its texts have 80 rows, nearly all of them padding, and the 90 of the limit.
flux3_cases() {
    encode_mixed flux3 90 8 600
    mixed_cases flux3 random-flux3-distilled
}

qwen_image_cases() {
    encode_mixed qwen-image-2.1 100 8 65
    mixed_cases qwen-image-2.1
}

# The six captions have from 5 to 640 rows.
vl_live_cases_of() { # FAMILY TEXT_LENGTH OTHER_VARIANT MODULATION_AND_OTHER_TARGETS
    local long=$1-long other=$1-other base
    local lora dora=$loras/$1-dora-rank4.safetensors
    local pair=("${steady[@]}" --train-batch-size 2) results_size=96x64
    lora=$(lora_of "$1")
    encode "$long" "$data/random-$1" "$data/captions" "$2" "$(<"$data/captions/65.txt")" "${captioned[@]}"
    encode "$other" "$data/$3" "$data/images/square" 64 "the white cross" "${small[@]}"

    step "$long-lora" "$long" "no bf16 fp16" --init-lora "$lora" "${steady[@]}" --train-batch-size 6
    step "$long-full" "$long" "no bf16 fp16" --model-type full "${steady[@]}" --train-batch-size 2 \
        --gradient-accumulation-steps 3 --max-grad-norm 0.05
    step "$long-dora" "$long" "no bf16 fp16" --init-lora "$dora" --use-dora --lora-alpha 6 "${steady[@]}" \
        --gradient-accumulation-steps 3
    step "$other-assisted" "$other" "no bf16 fp16" --init-lora "$dora" --use-dora --assistant-lora "$lora" "${pair[@]}"
    step "$other-full" "$other" "no bf16 fp16" --model-type full "${pair[@]}"
    for base in fp8 int8; do
        step "$1-$base" "$other" "no bf16" --init-lora "$lora" "${pair[@]}" --base-model-precision $base
    done

    sample "$1-default-sample" "$long" "$lora" --validation-resolution 64x32
    sample "$long-sample" "$long" "$dora" --validation-resolution 64x160 --validation-num-inference-steps 3 \
        --validation-guidance 2.5 --validation-negative-prompt black
    sample_in_fp16_too "$other-default-sample" "$other" "$lora" --validation-resolution 96x64

    results "$1-lora-result" "$long" bf16 --lora-rank 4 --lora-alpha 2 --learning-rate 1e-2
    results "$1-full-result" "$other" bf16 --model-type full --learning-rate 1e-3
    results "$1-dora-result" "$long" no --use-dora --lora-target "$4" --lora-rank 4 --learning-rate 3e-3
    step "$1-modulation" "$long" no --init-lora "$work/$1-dora-result-run/pytorch_lora_weights.safetensors" \
        --use-dora --lora-target "$4" "${pair[@]}"
}

# As in the real model, the encoder's residual stream has huge values. A power of 8 takes them past
# fp16's largest, and one of 6 to tens of thousands.
loud_text_cases() { # FAMILY ENCODER_LAYER POWER
    local name=$1-loud lora
    lora=$(lora_of "$1")
    cp -rL "$data/random-$1" "$work/$name-model"
    magnify "$work/$name-model/text_encoder/model.safetensors" "$2.mlp.down_proj.weight" "$3"
    encode "$name" "$work/$name-model" "$data/images/square" 64 "a blue ring" "${small[@]}"
    step "$name-step" "$name" "no fp16" --init-lora "$lora" --learning-rate 1e-2 --adam-epsilon 1e-3 \
        --adam-weight-decay 0.5 --train-batch-size 2
    sample_in_fp16_too "$name-sample" "$name" "$lora" "${three_steps[@]}" --validation-guidance 1
}

krea2_live_cases() {
    loud_text_cases krea2 language_model.layers.20 8
    vl_live_cases_of krea2 512 random-krea2-turbo img_in,linear_1,linear_2,time_mod_proj,projector,linear,to_gate
}

flux3_live_cases() {
    loud_text_cases flux3 language_model.layers.0 6
    vl_live_cases_of flux3 8192 random-flux3-distilled \
        image.linear,txt.linear,linear_2,x_embedders.image,context_embedder,proj_out
    sample flux3-whole-lora-sample flux3-long "$loras/flux3-rank4.safetensors" "${three_steps[@]}"
}

qwen_image_live_cases() {
    loud_text_cases qwen-image-2.1 model.language_model.layers.0 8
    vl_live_cases_of qwen-image-2.1 1024 random-qwen-image-2.1 \
        img_in,in_layer,out_layer,linear_2,modulation.1,norm_out.linear,proj_out,gate_layer
}

# Real photos, the real tokenizer, heads of 128, and VAEs with the real levels, on several strips.
qwen_vl_photo_cases() {
    local family results_size=352x416
    write_real_models krea2 flux3 qwen-image-2.1 || return 0
    for family in krea2 flux3 qwen-image-2.1; do
        encode "$family-photos" "$work/real/$family" "$shared/images/photos" 512 "a photo of sks dog! In a forest" \
            --resolution 288 --bucket-reso-steps 32 --instance-prompt "A photo of sks dog, café & 猫 (12 of them)!"
        results "$family-photos-result" "$family-photos" bf16 --lora-rank 8 --learning-rate 1e-2
        step "$family-photos-full" "$family-photos" "no bf16" --model-type full "${steady[@]}"
        step "$family-photos-nf4" "$family-photos" "no bf16" "${steady[@]}" --base-model-precision nf4 \
            --init-lora "$work/$family-photos-result-run/pytorch_lora_weights.safetensors"
    done
}

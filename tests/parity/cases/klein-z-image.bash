# run.sh's cases for FLUX.2 klein and Z-Image. The images in captions/ have 32 tokens, and the others 15.
# shellcheck disable=SC2154 # run.sh sets the variables

loras=$data/loras
captioned=(--resolution 96 --bucket-reso-steps 64 --minimum-image-size 16)
few_steps=(--validation-resolution 48x32 --validation-num-inference-steps 3)

# As in the real model, the text reaches the thousands, and branch outputs pass fp16's largest value.
klein_overflow_model() { # FOLDER
    local layer
    cp -rL "$data/random-klein" "$1"
    magnify "$1/text_encoder/model.safetensors" model.layers.2.mlp.down_proj.weight 5
    for layer in transformer_blocks.0.{ff,ff_context}.linear_out single_transformer_blocks.0.attn.to_out; do
        magnify "$1/transformer/diffusion_pytorch_model.safetensors" "$layer.weight" 8
    done
}

# As in the real model, SwiGLU's product and the branch outputs pass fp16's largest value. So does the text.
z_image_overflow_model() { # FOLDER
    local block weights=$1/transformer/diffusion_pytorch_model.safetensors
    cp -rL "$data/random-z-image" "$1"
    magnify "$1/text_encoder/model.safetensors" layers.0.mlp.down_proj.weight 8
    for block in {noise,context}_refiner.0 layers.0; do
        magnify "$weights" "$block.attention.to_out.0.weight" 8
        magnify "$weights" "$block.feed_forward.w1.weight" 4
        magnify "$weights" "$block.feed_forward.w3.weight" 4
    done
}

overflow_of() { # FAMILY TEXT_LENGTH
    local name=$1-overflow lora=$loras/$1-rank4.safetensors
    "${1/-/_}_overflow_model" "$work/$name-model"
    encode "$name" "$work/$name-model" "$data/images/wide" "$2" "a blue ring" "${small[@]}"
    # The magnified layers have tiny gradients, whose rounding a smaller epsilon would magnify in their updates.
    step "$name-step" "$name" "no fp16" --init-lora "$lora" --learning-rate 1e-2 --adam-epsilon 1e-3 \
        --adam-weight-decay 0.5 --train-batch-size 2
    sample_in_fp16_too "$name-sample" "$name" "$lora" --validation-resolution 48x32 \
        --validation-num-inference-steps 2 --validation-guidance 1
}

# The stored cases of both families, on the cache FAMILY-wide.
common_cases() { # FAMILY DISTILLED_MODEL
    local cache=$1-wide lora=$loras/$1-rank4.safetensors
    step "$1-full" "$cache" no --model-type full "${steady[@]}" --train-batch-size 2
    step "$1-assisted-dora" "$cache" no --init-lora "$loras/$1-dora-rank4.safetensors" --use-dora \
        --assistant-lora "$loras/$1-assistant-rank2.safetensors" "${steady[@]}" --gradient-accumulation-steps 2
    sample "$1-sample" "$cache" "$lora" "${few_steps[@]}" --validation-negative-prompt "$(<"$data/captions/33.txt")"
    sample "$1-distilled-sample" "$cache" "$lora" --validation-resolution 32x48 --model "$data/$2"
}

encode_wide() { # FAMILY
    [[ -d $work/$1-wide ]] || encode "$1-wide" "$data/random-$1" "$data/images/wide" 40 "a photo of sks" "${small[@]}"
}

klein_cases() {
    encode_wide klein
    step klein-lora klein-wide "no bf16" --init-lora "$loras/klein-rank4.safetensors" "${steady[@]}" \
        --train-batch-size 2
    common_cases klein random-klein-small-decoder
    overflow_of klein 16
}

z_image_cases() {
    encode_wide z-image
    encode z-image-captions "$data/random-z-image" "$data/captions" 70 "a blue ring" "${captioned[@]}"
    step z-image-lora z-image-captions "no bf16" --init-lora "$loras/z-image-rank4.safetensors" "${steady[@]}" \
        --train-batch-size 6
    common_cases z-image random-z-image-turbo
    overflow_of z-image 16
}

live_cases_of() { # FAMILY DISTILLED_MODEL MODULATION_AND_OTHER_TARGETS
    local wide=$1-wide long=$1-long distilled=$1-distilled base
    local lora=$loras/$1-rank4.safetensors dora=$loras/$1-dora-rank4.safetensors
    local assistant=(--assistant-lora "$loras/$1-assistant-rank2.safetensors")
    local pair=("${steady[@]}" --train-batch-size 2)
    encode_wide "$1"
    encode "$long" "$data/random-$1" "$data/captions" 512 "$(<"$data/captions/65.txt")" "${captioned[@]}"
    encode "$distilled" "$data/$2" "$data/images/tall" 24 "the white cross" "${small[@]}"

    step "$long-lora" "$long" "no bf16 fp16" --init-lora "$lora" "${steady[@]}" --train-batch-size 6
    step "$long-full" "$long" "no bf16 fp16" --model-type full "${steady[@]}" --train-batch-size 2 \
        --gradient-accumulation-steps 3 --max-grad-norm 0.05
    step "$long-dora" "$long" "no bf16 fp16" --init-lora "$dora" --use-dora --lora-alpha 6 "${steady[@]}" \
        --gradient-accumulation-steps 3
    step "$distilled-assisted" "$distilled" "no bf16 fp16" --init-lora "$lora" "${assistant[@]}" "${pair[@]}"
    step "$distilled-assisted-full" "$distilled" no --model-type full "${assistant[@]}" "${pair[@]}"
    for base in fp8 int8; do
        step "$1-$base" "$wide" "no bf16" --init-lora "$lora" "${assistant[@]}" "${pair[@]}" \
            --base-model-precision $base
    done
    sample "$1-int8-sample" "$wide" "$dora" "${few_steps[@]}" --base-model-precision int8

    sample "$1-default-sample" "$wide" "$lora" --validation-resolution 48x32
    sample "$long-sample" "$long" "$dora" --validation-resolution 64x128 --validation-num-inference-steps 3 \
        --validation-guidance 2.5 --validation-negative-prompt black
    sample_in_fp16_too "$distilled-default-sample" "$distilled" "$lora" --validation-resolution 112x80

    results "$1-lora-result" "$wide" bf16 --lora-rank 4 --lora-alpha 2 --learning-rate 1e-2
    results "$1-assisted-result" "$distilled" bf16 "${assistant[@]}" --lora-rank 4 --learning-rate 1e-2
    results "$1-full-result" "$wide" bf16 --model-type full --learning-rate 1e-3
    results "$1-dora-result" "$wide" no --use-dora --lora-target "$3" --lora-rank 4 --learning-rate 3e-3
    step "$1-modulation" "$wide" no --init-lora "$work/$1-dora-result-run/pytorch_lora_weights.safetensors" \
        --use-dora --lora-target "$3" "${pair[@]}"
}

klein_live_cases() {
    live_cases_of klein random-klein-distilled linear,linear_2,x_embedder,context_embedder,^proj_out,to_qkv_mlp_proj
}

z_image_live_cases() {
    live_cases_of z-image random-z-image-turbo \
        adaLN_modulation.0,adaLN_modulation.1,mlp.2,all_x_embedder.2-1,cap_embedder.1,linear,w2
}

# Real photos, the real tokenizer and heads of 128, at the default text length.
qwen_photo_cases() {
    local family
    write_real_models klein z-image || return 0
    for family in klein z-image; do
        encode "$family-photos" "$work/real/$family" "$shared/images/photos" 512 "a photo of sks dog! In a forest" \
            --resolution 256 --instance-prompt "A photo of sks dog, café & 猫 (12 of them)!"
        results "$family-photos-result" "$family-photos" bf16 --lora-rank 8 --learning-rate 3e-3
        step "$family-photos-full" "$family-photos" "no bf16" --model-type full "${steady[@]}"
        step "$family-photos-nf4" "$family-photos" "no bf16" "${steady[@]}" --base-model-precision nf4 \
            --init-lora "$work/$family-photos-result-run/pytorch_lora_weights.safetensors"
    done
}

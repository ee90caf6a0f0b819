# run.sh's cases for FLUX.1 and SD3.
# shellcheck disable=SC2154 # run.sh sets the variables

# Two groups of cases use each of these.
encode_dev_wide() {
    [[ -d $work/dev-wide ]] || encode dev-wide "$data"/random-dev "$data"/images/wide 13 "a photo of sks" "${small[@]}"
}

encode_sd35_large() {
    [[ -d $work/sd35-large ]] ||
        encode sd35-large "$data"/random-sd35-large "$data"/images/square 8 "the white cross" "${small[@]}"
}

flux_cases() {
    encode dev-square "$data"/random-dev "$data"/images/square 24 "a blue ring" "${small[@]}"
    encode_dev_wide
    encode schnell-tall "$data"/random-schnell "$data"/images/tall 100 "the white cross" "${small[@]}"

    # At the default epsilon, a gradient element that lands near 1e-8 magnifies rounding in its update a
    # thousandfold. Only schnell-batch, which has no such element, keeps the default.
    step dev-batch dev-square "no bf16 fp16" --init-lora "$data"/loras/dev-rank4.safetensors \
        --learning-rate 1e-2 --train-batch-size 3 --max-grad-norm 0 --adam-epsilon 1e-5
    # Adam's first step ignores the gradient's scale, and so clipping, unless epsilon is near that scale.
    step dev-clipped dev-wide "no bf16" --init-lora "$data"/loras/dev-rank3-alpha6.safetensors \
        --learning-rate 1e-2 --lora-alpha 1.5 --gradient-accumulation-steps 2 --guidance-scale 3.5 \
        --max-grad-norm 0.05 --adam-epsilon 1e-4 --adam-weight-decay 0.5 --seed 7
    step schnell-batch schnell-tall "no bf16" --init-lora "$data"/loras/schnell-rank8.safetensors \
        --learning-rate 1e-2 --train-batch-size 2

    sample dev-sample dev-wide "$data"/loras/dev-rank3-alpha6.safetensors \
        --validation-resolution 80x48 --validation-num-inference-steps 5
    sample schnell-sample schnell-tall "$data"/loras/schnell-rank8.safetensors --validation-resolution 48x80

    step dev-full dev-wide "no bf16 fp16" --model-type full "${steady[@]}" --train-batch-size 2
    step dev-dora dev-wide "no bf16 fp16" --init-lora "$data"/loras/dev-dora-rank4.safetensors --use-dora \
        --lora-alpha 6 "${steady[@]}" --train-batch-size 2
    step dev-modulation dev-wide no --init-lora "$data"/loras/dev-ai-toolkit-rank2.safetensors \
        --lora-target ai-toolkit "${steady[@]}" --gradient-accumulation-steps 2
    local sampler=(--validation-resolution 48x32 --validation-num-inference-steps 3)
    sample dev-dora-sample dev-wide "$data"/loras/dev-dora-rank4.safetensors "${sampler[@]}"
    sample dev-modulation-sample dev-wide "$data"/loras/dev-ai-toolkit-rank2.safetensors "${sampler[@]}"
}

# As in FLUX.1, branch outputs and the residual stream pass fp16's largest value, though no weight does.
overflow_cases() {
    local model=$work/overflow-model layer lora=$data/loras/schnell-rank8.safetensors
    cp -rL "$data"/random-schnell "$model"
    for layer in transformer_blocks.0.{ff,ff_context}.net.2 single_transformer_blocks.0.proj_out; do
        magnify "$model/transformer/diffusion_pytorch_model.safetensors" "$layer.weight" 8
    done
    encode overflow "$model" "$data"/images/wide 8 "a blue ring" "${small[@]}"
    step overflow-step overflow "no fp16" --init-lora "$lora" "${steady[@]}" --train-batch-size 2
    sample_in_fp16_too overflow-sample overflow "$lora" --validation-resolution 48x32
}

sd3_cases() {
    encode sd3 "$data"/random-sd3 "$data"/images/wide 256 "a photo of sks" "${small[@]}"
    encode sd35-medium "$data"/random-sd35-medium "$data"/images/tall 19 "a blue ring!" "${small[@]}"
    encode_sd35_large

    local batch=("${steady[@]}" --train-batch-size 2) sampler=(--validation-num-inference-steps 3)
    step sd3-lora sd3 no --init-lora "$data"/loras/sd3-rank4.safetensors "${batch[@]}"
    step sd35-medium-lora sd35-medium "no bf16 fp16" --init-lora "$data"/loras/sd35-medium-rank4.safetensors \
        "${batch[@]}"
    step sd35-large-dora sd35-large no --init-lora "$data"/loras/sd35-large-rank4.safetensors --use-dora \
        "${batch[@]}"
    step sd3-full sd3 no --model-type full "${batch[@]}"
    step sd35-medium-full sd35-medium "no bf16" --model-type full "${steady[@]}" \
        --gradient-accumulation-steps 2 --max-grad-norm 0.05
    step sd35-large-full sd35-large no --model-type full "${steady[@]}" --train-batch-size 3

    sample sd3-sample sd3 "$data"/loras/sd3-rank4.safetensors "${sampler[@]}" --validation-resolution 48x32
    sample_in_fp16_too sd35-medium-sample sd35-medium "$data"/loras/sd35-medium-rank4.safetensors "${sampler[@]}" \
        --validation-resolution 32x80 --validation-negative-prompt "a red circle"
    sample sd35-large-sample sd35-large "$data"/loras/sd35-large-rank4.safetensors "${sampler[@]}" \
        --validation-resolution 192x16 --validation-negative-prompt "black" --validation-guidance 2
}

t5_mask_cases() {
    # shellcheck disable=SC2034 # run.sh reads it
    local text_flag=--apply-t5-attn-mask lora=$data/loras/dev-rank4.safetensors
    local sampler=(--validation-resolution 48x32 --validation-num-inference-steps 3)
    encode dev-masked "$data"/random-dev "$data"/images/square 100 "a blue ring" "${small[@]}"
    step dev-masked-lora dev-masked "no bf16 fp16" --init-lora "$lora" "${steady[@]}" --train-batch-size 3
    sample dev-masked-sample dev-masked "$lora" "${sampler[@]}"

    # With padded references, the text comes first again.
    encode kontext-masked "$data"/random-kontext "$data"/images/wide 40 "make it blue" "${small[@]}" \
        --reference-dir "$data/references/first"
    step kontext-masked-lora kontext-masked no --init-lora "$lora" "${steady[@]}" --train-batch-size 2
    sample kontext-masked-sample kontext-masked "$lora" "${sampler[@]}"

    # References of the image's own size come before the texts' padding.
    mkdir "$work/crossed"
    cp "$data/images/wide/wide-0.png" "$work/crossed/wide-1.png"
    cp "$data/images/wide/wide-1.png" "$work/crossed/wide-0.png"
    encode kontext-masked-aligned "$data"/random-kontext "$data"/images/wide 40 "make it blue" "${small[@]}" \
        --reference-dir "$work/crossed"
    step kontext-masked-aligned-lora kontext-masked-aligned no --init-lora "$lora" "${steady[@]}" --train-batch-size 2

    encode sd35-masked "$data"/random-sd35-medium "$data"/images/wide 19 "a photo of sks" "${small[@]}"
    sample sd35-masked-sample sd35-masked "$data"/loras/sd35-medium-rank4.safetensors "${sampler[@]}"
}

# The peer rounds its own weights. The 16-bit steps widen them to 16 bits on both sides.
rounded_cases() {
    local base
    encode_dev_wide
    encode_sd35_large
    for base in fp8 int8 nf4; do
        step dev-$base dev-wide "no bf16 fp16" --init-lora "$data"/loras/dev-rank3-alpha6.safetensors "${steady[@]}" \
            --base-model-precision $base
        sample dev-$base-sample dev-wide "$data"/loras/dev-dora-rank4.safetensors --validation-resolution 48x32 \
            --validation-num-inference-steps 3 --base-model-precision $base
    done
    step sd35-large-dora-nf4 sd35-large no --init-lora "$data"/loras/sd35-large-rank4.safetensors --use-dora \
        "${steady[@]}" --base-model-precision nf4
}

result_cases() {
    results dev-dora-result dev-wide bf16 --use-dora --lora-rank 4 --lora-alpha 8 --learning-rate 3e-3
    results dev-full-result dev-wide bf16 --model-type full --learning-rate 1e-3
    results sd3-lora-result sd3 bf16 --lora-rank 4 --lora-alpha 2 --learning-rate 1e-2
    results sd35-medium-lora-result sd35-medium no --lora-target ai-toolkit --lora-rank 4 --learning-rate 3e-3
    results sd35-medium-dora-result sd35-medium no --use-dora --lora-target ai-toolkit --lora-rank 4 \
        --learning-rate 3e-3
    results sd35-large-dora-result sd35-large bf16 --use-dora --lora-rank 4 --learning-rate 3e-3
    results sd3-full-result sd3 no --model-type full --learning-rate 1e-3
    results sd35-medium-full-result sd35-medium bf16 --model-type full --learning-rate 1e-3

    # Steps from trained adapters, on layers that the stored ones lack.
    local result=pytorch_lora_weights.safetensors
    step sd35-medium-modulation sd35-medium no --init-lora "$work/sd35-medium-lora-result-run/$result" \
        --lora-target ai-toolkit "${steady[@]}" --train-batch-size 2
    step sd35-medium-modulation-dora sd35-medium no --init-lora "$work/sd35-medium-dora-result-run/$result" \
        --use-dora --lora-target ai-toolkit "${steady[@]}" --gradient-accumulation-steps 2
    step schnell-full schnell-tall no --model-type full "${steady[@]}"
}

# Real photos, tokenizers and T5 weights, at the usual sizes.
photo_cases() {
    write_real_models flux sd3 || return 0
    encode photos "$work/real/flux" "$shared"/images/photos 512 "a photo of sks dog in a forest" \
        --resolution 512 --instance-prompt "A photo of sks dog, café & 猫 (2 of them)!"
    compute photos-sample dit-train photos no --output-dir "$work/run" --max-train-steps 6 \
        --learning-rate 3e-3 --lora-rank 8 --lora-alpha 4
    local lora=$work/run/pytorch_lora_weights.safetensors
    local sampler=(--validation-resolution 512x512 --validation-num-inference-steps 4)
    compute photos-sample dit-validate photos no "$work/run" "${sampler[@]}"
    sample photos-sample photos "$lora" "${sampler[@]}"
    ask_peer picture photos-sample "$work/run/validation/step-6"
    step photos-step photos "no bf16 fp16" --init-lora "$lora" --learning-rate 1e-2 --adam-epsilon 1e-5

    encode sd3-photos "$work/real/sd3" "$shared"/images/photos 256 "a photo of sks dog! In a forest" \
        --resolution 256 --instance-prompt "A photo of sks dog, café & 猫 (2 of them)!"
    results sd3-photos-result sd3-photos bf16 --lora-rank 8 --learning-rate 3e-3
    step sd3-photos-full sd3-photos no --model-type full "${steady[@]}"
}

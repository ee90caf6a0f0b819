# run.sh's cases for LoKr, rates and ranks by layer, and the base's prediction as a target.
# shellcheck disable=SC2154,SC2034 # run.sh and the other cases set the variables, and run.sh reads results_size

# The layers of lokrs/dev.safetensors and lokrs/fused.safetensors.
lokr_layers='^transformer_blocks.0.@(attn.to_[qkv]|attn.to_out.0|ff.net.0.proj|norm1.linear),single_transformer_blocks.0.@(attn.to_k|proj_out)'
fused_layers='*transformer_blocks.0.attn.to_[qkv],single_transformer_blocks.0.proj_mlp'

recipe_cases() {
    local lokrs=$data/lokrs pair=("${steady[@]}" --train-batch-size 2) lora=$loras/dev-rank4.safetensors
    encode_dev_wide
    step dev-lokr dev-wide "no bf16 fp16" --init-lora "$lokrs/dev.safetensors" --lora-target "$lokr_layers" \
        --lora-alpha 1 "${pair[@]}"
    step dev-lokr-fused dev-wide "no bf16" --init-lora "$lokrs/fused.safetensors" --lora-target "$fused_layers" \
        "${pair[@]}" --base-model-precision int8
    sample dev-lokr-sample dev-wide "$lokrs/dev.safetensors" "${few_steps[@]}"
    sample dev-lokr-fused-sample dev-wide "$lokrs/fused.safetensors" "${few_steps[@]}"

    step dev-patterns dev-wide "no bf16" --init-lora "$lora" "${pair[@]}" --lora-rank 4 --lora-alpha 3 \
        --rank-pattern 'to_k=6,ff.*=8' --lr-pattern 'to_q=1e-3,single_*=5e-3' --loraplus-ratio 4

    cp -r "$data/images/square" "$work/subject"
    mkdir "$work/class"
    mv "$work"/subject/square-1.* "$work/class"
    encode dev-class "$data"/random-dev "$work/subject" 24 "a blue ring" "${small[@]}" --reg-data-dir "$work/class" \
        --reg-balance none
    step dev-preserved dev-class "no bf16" --init-lora "$lora" "${steady[@]}" --train-batch-size 3 --reg-target base \
        --prior-loss-weight 4 --assistant-lora "$loras/dev-ai-toolkit-rank2.safetensors"
}

# In each family: a new LoKr's result is drawn, and is trained further.
lokr_live_cases() {
    local family results_size=96x64 shape
    for family in schnell sd35-medium klein z-image krea2 flux3 qwen-image-2.1; do
        encode "$family-lokr" "$data/random-$family" "$data/images/square" 64 "the white cross" "${small[@]}"
        for shape in --lora-rank=2 --lokr-full-matrix; do
            local name=$family-lokr${shape:6:5}
            results "$name-result" "$family-lokr" no --use-lokr --lokr-factor 4 $shape --learning-rate 1e-2
            step "$name-step" "$family-lokr" "no bf16" --init-lora "$work/$name-result-run/pytorch_lora_weights.safetensors" \
                "${steady[@]}" --train-batch-size 2
        done
    done
}

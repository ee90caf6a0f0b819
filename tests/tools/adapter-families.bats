#!/usr/bin/env bats
# Adapters for the families after FLUX.1 and SD3: other trainers' keys, telling the families apart, and previews.
# shellcheck disable=SC2154 # bats sets the variables

load helpers
load training
load tensor-files
load validation

DATA=$ROOT/tests/data

setup_file() { :; }

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

# shows FILE FIELD VALUE FLAG...
shows() {
    [ "$(dit-lora info "$1" --json "${@:4}" | jq -r ".$2")" = "$3" ]
}

# The keys are those of musubi-tuner's lora_flux_2.py, lora_zimage.py and lora_krea2.py, of ai-toolkit's
# models, and of diffusers' lora_conversion_utils.py.
@test "each trainer's keys name the layers that diffusers takes them for" {
    while read -r key outputs inputs family targets; do
        zeros one "$key" "$outputs" "$inputs"
        run -0 dit-lora info one
        contains "$output" "family             ${family//_/ }"$'\n'
        contains "$output" "targets            $targets"$'\n'
    done <<'END'
lora_unet_single_blocks_19_linear1 27648 3072 FLUX.2_klein attn.to_qkv_mlp_proj
lora_unet_single_blocks_19_linear1 21504 3072 FLUX.1 attn.to_q,attn.to_k,attn.to_v,proj_mlp
diffusion_model.single_blocks.23.linear1 36864 4096 FLUX.2_klein attn.to_qkv_mlp_proj
diffusion_model.single_blocks.0.linear2 3072 12288 FLUX.2_klein attn.to_out
diffusion_model.single_blocks.0.linear2 3072 15360 FLUX.1 proj_out
base_model.model.double_blocks.0.txt_mlp.0 18432 3072 FLUX.2_klein ff_context.linear_in
diffusion_model.double_blocks.7.img_attn.qkv 12288 4096 FLUX.2_klein attn.to_q,attn.to_k,attn.to_v
diffusion_model.double_blocks.7.img_attn.proj 3072 3072 FLUX.1 attn.to_out.0
diffusion_model.double_stream_modulation_img.lin 18432 3072 FLUX.2_klein double_stream_modulation_img.linear
diffusion_model.txt_in 3072 7680 FLUX.2_klein context_embedder
lora_transformer_transformer_blocks_0_ff_linear_out 3072 9216 FLUX.2_klein ff.linear_out
diffusion_model.layers.29.adaLN_modulation.0 15360 256 Z-Image adaLN_modulation.0
lora_unet_layers_0_attention_to_out_0 3840 3840 Z-Image attention.to_out.0
lora_unet_context_refiner_1_attention_qkv 11520 3840 Z-Image attention.to_q,attention.to_k,attention.to_v
diffusion_model.noise_refiner.0.attention.out 3840 3840 Z-Image attention.to_out.0
lora_transformer_layers_3_feed_forward_w2 3840 10240 Z-Image feed_forward.w2
diffusion_model.x_embedder 3840 64 Z-Image all_x_embedder.2-1
lora_unet_blocks_27_attn_wk 1536 6144 Krea_2 attn.to_k
diffusion_model.blocks.0.attn.gate 6144 6144 Krea_2 attn.to_gate
transformer.transformer_blocks.27.attn.to_v 1536 6144 Krea_2 attn.to_v
lora_unet_blocks_0_mlp_down 6144 16384 Krea_2 ff.down
lora_unet_txtfusion_layerwise_blocks_1_mlp_up 6912 2560 Krea_2 ff.up
lora_unet_txtfusion_projector 1 12 Krea_2 text_fusion.projector
lora_unet_tproj_1 36864 6144 Krea_2 time_mod_proj
diffusion_model.single_blocks.27.mlp_in 18432 3072 FLUX_3_klein ff.linear_in
diffusion_model.content_mode_blocks.image_cond.4.attn_out 3072 3072 FLUX_3_klein attn.to_out.0
transformer.txt_mode_blocks.0.ff.linear_out 3072 9216 FLUX_3_klein ff.linear_out
diffusion_model.transformer_blocks.31.img_mlp.gate_up 24576 4096 Qwen-Image_2.1 img_mlp.gate_layer,img_mlp.proj
transformer.transformer_blocks.31.attn.to_q 4096 4096 Qwen-Image_2.1 attn.to_q
END
}

@test "where FLUX.1 and klein have the same layers, the metadata or the model decides, and never their order" {
    zeros both lora_unet_double_blocks_0_img_attn_qkv 9216 3072
    shows both family null
    refuses 2 "say so with --model" dit-lora convert --to kohya both out
    zeros time lora_unet_time_in_in_layer 3072 256
    refuses 2 "is for FLUX.1 or FLUX.2 klein or FLUX 3 klein; say so with --model" dit-lora info time
    shows time targets time_guidance_embed.timestep_embedder.linear_1 --model flux2-klein-4b
    shows time targets time_text_embed.timestep_embedder.linear_1 --model flux1-dev
    # Z-Image has a layer of this name too, which shows no width.
    zeros last lora_unet_final_layer_adaLN_modulation_1 128 64
    shows last targets norm_out.linear --model "$DATA/random-klein"
    while read -r key value family; do
        edited both stated ".__metadata__ = {\"$key\": \"$value\"}"
        shows stated family "$family"
    done <<'END'
modelspec.architecture Flux.2-klein-4b/lora FLUX.2 klein
ss_base_model_version flux2_klein_4b FLUX.2 klein
modelspec.architecture flux-1-dev/lora FLUX.1
END
    refuses 1 "are for FLUX.1, and the model is FLUX.2 klein" dit-lora info stated --model flux2-klein-4b
}

@test "an adapter for another size is refused by that size's name" {
    zeros large transformer.single_transformer_blocks.0.attn.to_out 4096 16384
    shows large sized_for "FLUX.2 klein 9B"
    refuses 1 "it is for FLUX.2 klein 9B" dit-lora merge --model "$DATA/random-klein" large merged
    refuses 1 "it is for FLUX.2 klein 9B" dit-lora convert --to kohya --model flux2-klein-4b large out
    refuses 1 "it is for FLUX.2 klein 9B" train --plan --model flux2-klein-4b --resolution 64 --init-lora large
    zeros dev diffusion_model.single_blocks.0.linear2 6144 24576
    refuses 1 "have another size there" dit-lora info dev
}

@test "kohya's layout holds the same adapter, and each layout names the layers that a program would drop" {
    for name in klein z-image; do
        dit-lora convert --to diffusers "$LORAS/$name-rank4.safetensors" expected
        dit-lora convert --to kohya expected kohya
        dit-lora convert --to diffusers kohya actual
        agrees expected actual
    done
    header kohya | jq -e 'has("lora_unet_layers_0_attention_qkv.lora_up.weight")'
    zeros shared transformer.single_stream_modulation.linear 192 64
    run -0 dit-lora convert --to diffusers shared out
    contains "$output" "ComfyUI does not load an adapter for single_stream_modulation.linear"
    run -0 dit-lora convert --to kohya shared out
    contains "$output" "but diffusers does not"
}

@test "FLUX 3's adapters have the original names, which ComfyUI needs" {
    zeros mixed transformer.single_transformer_blocks.1.attn.to_out.0 8 8 transformer.context_embedder 8 16
    run -0 dit-lora convert --to diffusers mixed native
    contains "$output" "ComfyUI does not load an adapter for context_embedder"
    header native | jq -e 'has("diffusion_model.single_blocks.1.attn_out.lora_A.weight") and
        has("diffusion_model.context_embedder.lora_B.weight")'
    shows native layout diffusers
}

@test "a language model is not taken for a transformer that a merge may replace" {
    cp "$DATA/random-klein/text_encoder/model.safetensors" qwen.safetensors
    merge=(dit-lora merge --model "$DATA/random-z-image" "$LORAS/z-image-rank4.safetensors")
    refuses 2 "is not replaced" "${merge[@]}" qwen.safetensors
    "${merge[@]}" own.safetensors
    "${merge[@]}" own.safetensors
}

@test "--lora-target's help names each set, and the families of those that not all have" {
    contains "$(dit-train --help | tr -s ' \n' ' ')" "all+ffs, ai-toolkit, all+ffs+embedder, tiny (FLUX.1)"
}

@test "a run on the base is previewed on the distilled model, apart from its own pictures and losses" {
    bucket --validation-split 1
    dit-vae-encode --model "$DATA/random-z-image" --device cpu --threads 1 --quiet
    dit-text-encode --validation-prompt red --device cpu --threads 1 --quiet
    train --max-train-steps 1 --rank 2
    contains "$(<output/README.md)" "diffusers.ZImagePipeline"
    contains "$(<output/README.md)" "num_inference_steps=50, guidance_scale=5)"
    renders 2 --validation-resolution 16
    cp output/validation/loss.jsonl losses

    cp -rL "$DATA/random-z-image-turbo" turbo
    dit-lora merge --model "$DATA/random-z-image" "$LORAS/z-image-rank4.safetensors" other
    mv other/*.safetensors turbo/transformer
    run -0 --separate-stderr dit-validate --device cpu --threads 1 --validation-resolution 16 --model turbo
    [ "${#lines[@]}" = 2 ]
    contains "$stderr" "previewing output on"
    [ -s losses ]
    cmp losses output/validation/loss.jsonl
    page=$(<output/validation/index.html)
    contains "$page" "8 steps, guidance 1, seed 42, on turbo"
    contains "$page" "2 steps, guidance 6, seed 42<"
    renders 0 --validation-resolution 16
}

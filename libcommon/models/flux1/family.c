// FLUX.1's row: its files, its text and its variants.
#include "models/flux1/flux1.h"
#include "models/inferred_config.h"

static void infer_config(json_t *config, const TensorFiles *files) {
    infer_mmdit_config(config, files);
    json_int_t head_size = json_get_int(config, "attention_head_dim");
    json_int_t first_axis = head_size / 8, other_axes = (head_size - first_axis) / 2;
    json_object_set_new(config, "axes_dims_rope", json_pack("[I,I,I]", first_axis, other_axes, other_axes));
    json_object_set_new(config, "num_single_layers",
                        json_integer(count_numbered(files, "single_transformer_blocks.")));
    json_object_set_new(
        config, "guidance_embeds",
        json_boolean(tensor_files_find(files, "time_text_embed.guidance_embedder.linear_1.weight")));
    config_set_size(config, "in_channels", shape_of(files, 1, "x_embedder.weight"));
    int64_t out_channels = shape_of(files, 0, "proj_out.weight");
    if (out_channels != json_get_int(config, "in_channels"))
        config_set_size(config, "out_channels", out_channels);
}

static const Variant variants[] = {
    {"flux1-dev", .text_tokens = 512, .sampling_steps = 28, .sampling_guidance = 3.5},
    {"flux1-schnell", .text_tokens = 256, .sampling_steps = 4, .sampling_guidance = 1,
     .assumed_note = "this FLUX.1 has no guidance input, so it is assumed to be schnell; to say which it is, "
                     "add --model-variant flux1-dedistilled or flux1-schnell",
     .training_warning = "training on FLUX.1-schnell erodes its four-step sampling; train on FLUX.1-dev, "
                         "whose adapters also work with it, or give --assistant-lora"},
    {"flux1-dedistilled", .same_layers_as = "flux1-schnell", .text_tokens = 512, .sampling_steps = 28,
     .sampling_guidance = 3.5},
    {"flux1-kontext", .same_layers_as = "flux1-dev", .is_never_assumed = true,
     .statement = {"model_index.json", "_class_name", .text = "FluxKontextPipeline"}, .text_tokens = 512,
     .most_references = 1, .sampling_steps = 28, .sampling_guidance = 3.5},
    {0}};

static const char *variant_of_layers(const TransformerConfig *config) {
    return config->has_guidance ? "flux1-dev" : "flux1-schnell";
}

const Family flux1_family = {
    .name = "flux1",
    .title = "FLUX.1",
    .architecture = &flux1_architecture,
    .naming = &flux1_naming,
    .classes = {"FluxPipeline", "FluxImg2ImgPipeline", "FluxInpaintPipeline", "FluxKontextPipeline"},
    .markers = {"x_embedder.weight", "transformer_blocks.0.norm1_context.linear.weight",
                "norm_out.linear.weight"},
    .infer_config = infer_config,
    .vae = VAE_AUTOENCODER_KL,
    .encoders = {{PART_CLIP_L, "text_encoder", .tokenizer_folder = "tokenizer"},
                 {PART_T5, "text_encoder_2", .tokenizer_folder = "tokenizer_2"}},
    .text = {{"text", "joint_attention_dim", .blocks = {{PART_T5, OUTPUT_STATES}}},
             {"pooled", "pooled_projection_dim", .blocks = {{PART_CLIP_L, OUTPUT_POOLED}}}},
    .variants = variants,
    .variant_of_layers = variant_of_layers,
};

// The row of SD3 and SD3.5: their files, their text and their variants.
#include "models/inferred_config.h"
#include "models/sd3/sd3.h"

#include <math.h>

static void infer_config(json_t *config, const TensorFiles *files) {
    infer_mmdit_config(config, files);
    config_set_size(config, "caption_projection_dim", shape_of(files, 0, "context_embedder.weight"));
    config_set_size(config, "in_channels", shape_of(files, 1, "pos_embed.proj.weight"));
    config_set_size(config, "out_channels", shape_of(files, 0, "proj_out.weight") / PATCH / PATCH);
    config_set_size(config, "pos_embed_max_size",
                    llround(sqrt((double)shape_of(files, 1, "pos_embed.pos_embed"))));
    if (tensor_files_find(files, "transformer_blocks.0.attn.norm_q.weight"))
        json_object_set_new(config, "qk_norm", json_string("rms_norm"));
    json_auto_t *dual = json_array();
    for (int i = 0; i < json_get_int(config, "num_layers"); i++)
        if (tensor_files_find_format(files, "transformer_blocks.%d.attn2.to_q.weight", i))
            json_array_append_new(dual, json_integer(i));
    if (json_array_size(dual))
        json_object_set(config, "dual_attention_layers", dual);
}

static const Variant variants[] = {
    {"sd3-medium", .text_tokens = 256, .sampling_steps = 28, .sampling_guidance = 7},
    {"sd35-medium", .text_tokens = 256, .sampling_steps = 28, .sampling_guidance = 4.5},
    {"sd35-large", .text_tokens = 256, .sampling_steps = 28, .sampling_guidance = 4.5},
    {0}};

static const char *variant_of_layers(const TransformerConfig *config) {
    if (!config->has_qk_norm)
        return "sd3-medium";
    return config->own[SD3_DUAL_BLOCK_COUNT] ? "sd35-medium" : "sd35-large";
}

const Family sd3_family = {
    .name = "sd3",
    .title = "SD3",
    .architecture = &sd3_architecture,
    .naming = &sd3_naming,
    .classes = {"StableDiffusion3Pipeline", "StableDiffusion3Img2ImgPipeline",
                "StableDiffusion3InpaintPipeline"},
    .markers = {"pos_embed.proj.weight", "transformer_blocks.0.norm1_context.linear.weight",
                "norm_out.linear.weight"},
    .infer_config = infer_config,
    .vae = VAE_AUTOENCODER_KL,
    .encoders = {{PART_CLIP_L, "text_encoder", .tokenizer_folder = "tokenizer"},
                 {PART_CLIP_G, "text_encoder_2", .tokenizer_folder = "tokenizer_2"},
                 {PART_T5, "text_encoder_3", "tokenizer_3", .is_optional = true}},
    .text = {{"text", "joint_attention_dim",
              .leading = {{PART_CLIP_L, OUTPUT_PENULTIMATE_STATES}, {PART_CLIP_G, OUTPUT_PENULTIMATE_STATES}},
              .blocks = {{PART_T5, OUTPUT_STATES}}},
             {"pooled", "pooled_projection_dim",
              .blocks = {{PART_CLIP_L, OUTPUT_PROJECTED}, {PART_CLIP_G, OUTPUT_PROJECTED}}}},
    .variants = variants,
    .variant_of_layers = variant_of_layers,
};

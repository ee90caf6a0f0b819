#include "models/parts.h"

#include "models/inferred_config.h"

#define CLIP_FILES                                                                         \
    .weight_stem = "model", .markers = {"text_model.", "embeddings.token_embedding."},     \
    .omitted_prefix = "text_model.", .width_tensor = "text_model.final_layer_norm.weight", \
    .infer_config = infer_clip_config

const Part model_parts[PART_COUNT] = {
    [PART_TRANSFORMER] =
        {
            .flag = "--model",
            .aliases = "pretrained-model-name-or-path",
            .setting = "model",
            .title = "transformer",
            .weight_stem = "diffusion_pytorch_model",
            .bundle_prefixes = {"model.diffusion_model.", "diffusion_model."},
        },
    [PART_VAE] = {.flag = "--vae",
                  .aliases = "ae",
                  .setting = "vae",
                  .title = "VAE",
                  .short_title = "VAE",
                  .weight_stem = "diffusion_pytorch_model",
                  .bundle_prefixes = {"vae.", "first_stage_model."},
                  .markers = {"coder.conv_in."},
                  .infer_config = infer_vae_config},
    [PART_T5] = {.flag = "--t5xxl",
                 .setting = "t5xxl",
                 .title = "T5",
                 .short_title = "T5",
                 .weight_stem = "model",
                 .bundle_prefixes = {"text_encoders.t5xxl.transformer."},
                 .markers = {"SelfAttention."},
                 .shapes_give_config = true,
                 .infer_config = infer_t5_config,
                 .ids_tensor = "t5_ids",
                 .tokenizer.comfy_folders = {"comfy/text_encoders/t5_tokenizer",
                                             "ComfyUI/comfy/text_encoders/t5_tokenizer",
                                             "text_encoders/t5_tokenizer", "comfy/t5_tokenizer"}},
    // Stability's own files of CLIP-L have no projection, and the pooled state is then taken as it is.
    [PART_CLIP_L] = {.flag = "--clip-l",
                     .setting = "clip_l",
                     .title = "CLIP-L",
                     .short_title = "CLIP",
                     CLIP_FILES,
                     .bundle_prefixes = {"text_encoders.clip_l.transformer."},
                     .published_width = 768,
                     .projection = "text_projection.weight",
                     .ids_tensor = "clip_ids",
                     .tokenizer = {.is_bpe = true,
                                   .comfy_folders = {"comfy/sd1_tokenizer", "ComfyUI/comfy/sd1_tokenizer",
                                                     "sd1_tokenizer"}}},
    // Only its tokenizer's config says that it pads with another token than CLIP-L. ComfyUI has one tokenizer
    // for both.
    [PART_CLIP_G] = {.flag = "--clip-g",
                     .setting = "clip_g",
                     .title = "CLIP-G",
                     .short_title = "CLIP-G",
                     CLIP_FILES,
                     .bundle_prefixes = {"text_encoders.clip_g.transformer."},
                     .published_width = 1280,
                     .ids_tensor = "clip_g_ids",
                     .tokenizer = {.is_bpe = true, .needs_config = true, .stand_in = PART_CLIP_L}},
    [PART_LANGUAGE_MODEL] = {.flag = "--text-encoder",
                             .setting = "text_encoder",
                             .title = "Qwen3",
                             .short_title = "Qwen3",
                             .weight_stem = "model",
                             .head_prefix = "lm_head.",
                             .body_prefix = "model.",
                             .bundle_prefixes = {"text_encoders.qwen3_4b.transformer.",
                                                 "text_encoders.qwen3_8b.transformer."},
                             .markers = {"mlp.gate_proj."},
                             .infer_config = infer_language_model_config,
                             .ids_tensor = "text_ids",
                             .tokenizer = {.is_bpe = true,
                                           .is_byte_level = true,
                                           .may_lie_beside = true,
                                           .comfy_folders = {"comfy/text_encoders/qwen25_tokenizer",
                                                             "ComfyUI/comfy/text_encoders/qwen25_tokenizer",
                                                             "text_encoders/qwen25_tokenizer"}}},
    [PART_TOKENIZER] = {.flag = "--tokenizer", .setting = "tokenizer"}};

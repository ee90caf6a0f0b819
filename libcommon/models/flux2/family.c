// FLUX.2 klein's row: its files, its text and its variants.
#include "models/flux2/flux2.h"

#define BASE(name)                                                                                         \
    {                                                                                                      \
        name, .statement = {"model_index.json", "is_distilled", 0, true}, .text_tokens = 512,              \
              .most_references = MAX_REFERENCES, .sampling_steps = 50, .sampling_guidance = 4,             \
              .assumed_note =                                                                              \
                  "nothing says whether this FLUX.2 klein is distilled, so it is assumed to be the base; " \
                  "to say which it is, add --model-variant " name " or " name "-distilled"                 \
    }
#define DISTILLED(base)                                                                              \
    {                                                                                                \
        base "-distilled",                                                                           \
            .same_layers_as = (base), .statement = {"model_index.json", "is_distilled", 1, true},    \
            .text_tokens = 512, .most_references = MAX_REFERENCES, .sampling_steps = 4,              \
            .sampling_guidance = 1,                                                                  \
            .training_warning =                                                                      \
                "training on a distilled FLUX.2 klein erodes its four-step sampling; train on " base \
                ", whose adapters also work with it, or give --assistant-lora"                       \
    }

static const Variant variants[] = {BASE("flux2-klein-4b"),
                                   DISTILLED("flux2-klein-4b"),
                                   BASE("flux2-klein-9b"),
                                   DISTILLED("flux2-klein-9b"),
                                   {0}};

static const char *variant_of_layers(const TransformerConfig *config) {
    return config->width == 4096 ? "flux2-klein-9b" : "flux2-klein-4b";
}

const Family flux2_family = {
    .name = "flux2",
    .title = "FLUX.2 klein",
    .architecture = &flux2_architecture,
    .naming = &flux2_naming,
    .classes = {"Flux2KleinPipeline", "Flux2KleinInpaintPipeline"},
    .markers = {"x_embedder.weight", "double_stream_modulation_img.linear.weight", "norm_out.linear.weight"},
    .infer_config = flux2_infer_config,
    .vae = VAE_AUTOENCODER_KL_FLUX2,
    .encoders = {{PART_LANGUAGE_MODEL, "text_encoder", .tokenizer_folder = "tokenizer",
                  .prompt_prefix = "<|im_start|>user\n",
                  .prompt_suffix = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
                  .kept_states = {9, 18, 27}}},
    .text = {{"text", "joint_attention_dim", .blocks = {{PART_LANGUAGE_MODEL, OUTPUT_KEPT_STATES}}}},
    .variants = variants,
    .variant_of_layers = variant_of_layers,
};

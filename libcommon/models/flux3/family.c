// FLUX 3 klein's row: its files, its text and its variants.
#include "models/flux3/flux3.h"

static const Variant variants[] = {
    {"flux3-klein", .text_tokens = 8192, .most_references = MAX_REFERENCES, .sampling_steps = 50,
     .sampling_guidance = 3.5},
    {"flux3-klein-distilled", .text_tokens = 8192, .most_references = MAX_REFERENCES, .sampling_steps = 16,
     .sampling_guidance = 1,
     .training_warning = "training on a distilled FLUX 3 klein erodes its sixteen-step sampling; train on "
                         "flux3-klein, or give --assistant-lora"},
    {0}};

static const char *variant_of_layers(const TransformerConfig *config) {
    return config->has_next_sigma ? "flux3-klein-distilled" : "flux3-klein";
}

const Family flux3_family = {
    .name = "flux3",
    .title = "FLUX 3 klein",
    .architecture = &flux3_architecture,
    .naming = &flux3_naming,
    .classes = {"Flux3ModularPipeline", "Flux3DistilledModularPipeline"},
    .may_lack_scheduler = true,
    .is_modular = true,
    .markers = {"x_embedders.image.weight", "early_stream_modulations.image.linear.weight",
                "norm_out.linear.weight"},
    .infer_config = flux3_infer_config,
    .vae = VAE_AUTOENCODER_KL_FLUX2,
    .encoders = {{PART_LANGUAGE_MODEL, "text_encoder", .tokenizer_folder = "tokenizer",
                  .other_tokenizer_folder = "text_encoder", .is_vl = true, .pad_multiple = 80,
                  .prompt_prefix = "<|im_start|>user\n",
                  .prompt_suffix = "<|im_end|>\n<|im_start|>assistant\n",
                  .kept_states = {4, 8, 12, 16, 20, 24, 28, 32}}},
    .text = {{"text", "joint_attention_dim", .blocks = {{PART_LANGUAGE_MODEL, OUTPUT_KEPT_STATES}}}},
    .variants = variants,
    .variant_of_layers = variant_of_layers,
};

// Qwen-Image 2.1's row: its files, its text and its variant.
#include "models/qwen_image21/qwen_image21.h"

static const Variant variants[] = {{"qwen-image-2.1", .text_tokens = 1024,
                                    .why_no_references = "its editing needs a vision tower, which dit lacks",
                                    .sampling_steps = 40, .sampling_guidance = 1},
                                   {0}};

static const char *variant_of_layers(const TransformerConfig *config) {
    (void)config;
    return "qwen-image-2.1";
}

const Family qwen_image21_family = {
    .name = "qwen_image21",
    .title = "Qwen-Image 2.1",
    .architecture = &qwen_image21_architecture,
    .naming = &qwen_image21_naming,
    .classes = {"QwenImage21Pipeline"},
    .may_lack_scheduler = true,
    .guidance_argument = "true_cfg_scale",
    .markers = {"txt_in.text_norm.weight", "modulation.1.weight", "norm_out.linear.weight"},
    .infer_config = qwen_image21_infer_config,
    .vae = VAE_QWEN_IMAGE_21,
    .encoders = {{PART_LANGUAGE_MODEL, "text_encoder", .tokenizer_folder = "processor", .is_vl = true,
                  .prompt_prefix =
                      "<|im_start|>system\nComprehend and analyze the provided prompt.<|im_end|>\n"
                      "<|im_start|>user\n",
                  .prompt_suffix = "<|im_end|>\n<|im_start|>assistant\n", .empty_prompt = " ",
                  .dropped_tokens = 14, .keeps_suffix = true}},
    .text = {{"text", "context_in_dim", .blocks = {{PART_LANGUAGE_MODEL, OUTPUT_UNNORMED_STATES}}}},
    .variants = variants,
    .variant_of_layers = variant_of_layers,
};

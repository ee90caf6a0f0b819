// Krea 2's row: its files, its text and its variants.
#include "models/krea2/krea2.h"

// Its makers count guidance from 0, so their 4.5 is a scale of 5.5.
static const Variant variants[] = {
    {"krea2", .statement = {"model_index.json", "is_distilled", 0, true}, .text_tokens = 512,
     .sampling_steps = 28, .sampling_guidance = 5.5,
     .assumed_note = "nothing says whether this Krea 2 is Turbo, so it is assumed to be Raw; to say which it "
                     "is, add --model-variant krea2 or krea2-turbo"},
    {"krea2-turbo", .same_layers_as = "krea2", .statement = {"model_index.json", "is_distilled", 1, true},
     .text_tokens = 512, .sampling_steps = 8, .sampling_guidance = 1, .sampling_log_shift = 1.15,
     .training_warning = "training on Krea 2 Turbo erodes its eight-step sampling; train on krea2, whose "
                         "adapters also work with it, or give --assistant-lora"},
    {0}};

static const char *variant_of_layers(const TransformerConfig *config) {
    (void)config;
    return "krea2";
}

const Family krea2_family = {
    .name = "krea2",
    .title = "Krea 2",
    .architecture = &krea2_architecture,
    .naming = &krea2_naming,
    .classes = {"Krea2Pipeline"},
    .guidance_offset = -1,
    .index_settings = "{\"text_encoder_select_layers\": [2, 5, 8, 11, 14, 17, 20, 23, 26, 29, 32, 35], "
                      "\"patch_size\": 2}",
    .markers = {"text_fusion.projector.weight", "img_in.weight", "final_layer.linear.weight"},
    .infer_config = krea2_infer_config,
    .vae = VAE_QWEN_IMAGE,
    .encoders = {{PART_LANGUAGE_MODEL, "text_encoder", .tokenizer_folder = "tokenizer", .is_vl = true,
                  .prompt_prefix = "<|im_start|>system\nDescribe the image by detailing the color, shape, "
                                   "size, texture, quantity, text, spatial relationships of the objects and "
                                   "background:<|im_end|>\n<|im_start|>user\n",
                  .dropped_tokens = 34, .keeps_suffix = true,
                  .prompt_suffix = "<|im_end|>\n<|im_start|>assistant\n",
                  .kept_states = {2, 5, 8, 11, 14, 17, 20, 23, 26, 29, 32, 35}}},
    .text = {{"text", "text_hidden_dim", .blocks = {{PART_LANGUAGE_MODEL, OUTPUT_KEPT_STATES}}}},
    .variants = variants,
    .variant_of_layers = variant_of_layers,
};

// Z-Image's row: its files, its text and its variants.
#include "models/z_image/z_image.h"

// Its makers count guidance from 0, so their 5 is a scale of 6.
static const Variant variants[] = {
    {"z-image", .statement = {"scheduler/scheduler_config.json", "shift", 6}, .text_tokens = 512,
     .sampling_steps = 50, .sampling_guidance = 6,
     .assumed_note =
         "nothing says whether this Z-Image is Turbo, so it is assumed to be the base; to say which it "
         "is, add --model-variant z-image or z-image-turbo"},
    {"z-image-turbo", .same_layers_as = "z-image",
     .statement = {"scheduler/scheduler_config.json", "shift", 3}, .text_tokens = 512, .sampling_steps = 8,
     .sampling_guidance = 1,
     .training_warning = "training on Z-Image Turbo erodes its eight-step sampling; give --assistant-lora, "
                         "or train on z-image"},
    {0}};

static const char *variant_of_layers(const TransformerConfig *config) {
    (void)config;
    return "z-image";
}

const Family z_image_family = {
    .name = "z_image",
    .title = "Z-Image",
    .architecture = &z_image_architecture,
    .naming = &z_image_naming,
    .classes = {"ZImagePipeline", "ZImageImg2ImgPipeline", "ZImageInpaintPipeline"},
    .guidance_offset = -1,
    .markers = {"cap_pad_token", "all_x_embedder.2-1.weight", "all_final_layer.2-1.linear.weight"},
    .infer_config = z_image_infer_config,
    .vae = VAE_AUTOENCODER_KL,
    .encoders = {{PART_LANGUAGE_MODEL, "text_encoder", .tokenizer_folder = "tokenizer",
                  .prompt_prefix = "<|im_start|>user\n",
                  .prompt_suffix = "<|im_end|>\n<|im_start|>assistant\n"}},
    .text = {{"text", "cap_feat_dim", .blocks = {{PART_LANGUAGE_MODEL, OUTPUT_PENULTIMATE_STATES}}}},
    .variants = variants,
    .variant_of_layers = variant_of_layers,
};

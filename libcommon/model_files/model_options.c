// The flags that name a model and its parts.
#include "model_files/source.h"
#include "models/variant.h"

const Option model_options[] = {
    {"model", OPTION_MODEL, offsetof(ModelOptions, model), .value_name = "M",
     .aliases = "pretrained-model-name-or-path",
     .help = "a diffusers folder, a single file, or a hub id in the Hugging Face cache (default: what the "
             "cache remembers)"},
    {"model-variant", OPTION_CHOICE, offsetof(ModelOptions, variant), .value_name = "NAME",
     .choices = VARIANT_NAMES, .help = "which model this is, where its tensors cannot tell"},
    {"vae", OPTION_MODEL, offsetof(ModelOptions, vae), .aliases = "ae",
     .help = "a VAE folder or file, in place of the model's"},
    {"t5xxl", OPTION_MODEL, offsetof(ModelOptions, t5xxl),
     .help = "a T5 folder or file, likewise; for SD3, none does without it"},
    {"clip-l", OPTION_MODEL, offsetof(ModelOptions, clip_l), .help = "a CLIP-L folder or file, likewise"},
    {"clip-g", OPTION_MODEL, offsetof(ModelOptions, clip_g),
     .help = "a CLIP-G folder or file for SD3, likewise"},
    {"tokenizer", OPTION_MODEL, offsetof(ModelOptions, tokenizer), .value_name = "DIR",
     .help = "a ComfyUI checkout, a diffusers folder or a tokenizer's folder; for a single file, looked for "
             "above it"},
    {0}};

// A fine-tuned transformer as the folder that diffusers loads.
#pragma once

#include "base/json.h"
#include "engine/runtime.h"

#define MODEL_CONFIG_FILE "config.json"
#define MODEL_WEIGHTS_FILE "diffusion_pytorch_model.safetensors"
// Names the variant of a model that was saved here, in its config or a single file's metadata. diffusers
// passes over keys that start with an underscore.
#define MODEL_VARIANT_KEY "_dit_variant"

typedef struct {
    const JsonFile *config;
    const TensorFiles *tensors; // those that are not trained are copied from here
} BaseModel;

// Writes the config into the folder, without the path that diffusers loaded the base model from.
bool model_folder_save_config(const char *folder, const JsonFile *config, Error *error);

// Writes the state a piece at a time, as `type`. Creates the folder. `checksum` gets the hash of the weights'
// file.
bool model_folder_save(const char *folder, BaseModel base, Runtime *runtime, StateKind state, DType type,
                       json_t *metadata, Hash *checksum, Error *error);

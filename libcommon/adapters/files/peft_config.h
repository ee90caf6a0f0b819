// PEFT's LoraConfig, which holds an adapter's alpha: from the file's metadata, where diffusers keeps it, or
// from the adapter_config.json that PEFT saves beside the file.
#pragma once

#include "adapters/files/keys.h"

#define LORA_CONFIG_METADATA "lora_adapter_metadata"

// The path of the adapter_config.json that belongs to a file, which the caller frees; or NULL.
char *peft_config_find(const TensorFiles *files);

// Sets each layer's scale. Its own alpha tensor comes before the config, and without both the scale is 1.
// The file's config_path is from the call above, and the layers' shapes have been checked. Fails if the
// config contradicts the tensors, or asks for more than a LoRA or DoRA on the model's own weights.
bool peft_set_scales(const AdapterFile *file, StoredLayers *layers, Error *error);

// PEFT's LoraConfig, which holds an adapter's alpha: from the file's metadata, where diffusers keeps it, or
// from the adapter_config.json that PEFT saves beside the file.
#pragma once

#include "adapters/files/keys.h"
#include "adapters/files/peft_number.h"

#define LORA_CONFIG_METADATA "lora_adapter_metadata"
#define PEFT_CONFIG_FILE "adapter_config.json"

typedef struct {
    bool is_present;
    const char *path; // of adapter_config.json, if that is the source
    PeftNumber rank, alpha;
    bool is_rank_stabilised, is_dora;
} PeftConfig;

// The path of the adapter_config.json that belongs to a file, which the caller frees; or NULL.
char *peft_config_find(const TensorFiles *files);

// `path` is from that call, and outlives the config. Fails if the config asks for more than a LoRA or DoRA on
// the model's own weights. Close it in either case.
bool peft_config_open(const TensorFiles *files, const char *path, PeftConfig *config, Error *error);
void peft_config_close(PeftConfig *config);

// What B A is multiplied by. A layer's own alpha tensor comes before the config, and without both it is 1.
bool peft_layer_scale(const PeftConfig *config, const StoredLayer *layer, double *scale, Error *error);

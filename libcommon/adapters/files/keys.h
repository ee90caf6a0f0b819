// Sorts an adapter file's tensors into layers, however their keys are spelled.
#pragma once

#include "adapters/adapter.h"
#include "models/layer_names.h"

typedef enum { LAYOUT_DIFFUSERS, LAYOUT_KOHYA, LAYOUT_XLABS } AdapterLayout;

#define PEFT_KEY_PREFIX "base_model.model."

enum { LORA_ALPHA = ADAPTER_PARTS, LORA_ROLES };

// A layer as the file has it, which may be several of the model's.
typedef struct {
    LayerNames names;                      // with one part, if its keys have diffusers' names
    bool has_original_name;                // else its publisher is known only if no other has such a layer
    char peft_name[2 * LAYER_NAME_BYTES];  // what the patterns of PEFT's config are matched against
    const TensorInfo *tensors[LORA_ROLES]; // by AdapterPart, then alpha; A and B are never NULL
} StoredLayer;

typedef struct {
    StoredLayer *layers; // the caller frees them
    int count;
    AdapterLayout layout;
    int encoder_keys; // those for a text encoder, which are passed over
} AdapterKeys;

// Fails, naming them, if there are keys that are not a known layer's A, B, magnitude or alpha.
bool adapter_keys_sort(const TensorFiles *files, AdapterKeys *keys, Error *error);

// Whether the key is for a text encoder or a ControlNet, which a pipeline's adapter may cover too.
bool adapter_key_is_for_other_model(const char *key);

// Whether any key is an adapter's.
bool adapter_keys_present(const TensorFiles *files);

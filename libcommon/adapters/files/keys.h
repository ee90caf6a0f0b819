// Groups an adapter file's tensors into layers, however their keys are spelled.
#pragma once

#include "adapters/files/file.h"

#define PEFT_KEY_PREFIX "base_model.model."

// What a tensor is to its layer: an AdapterPart, the second factor of a LoKr's w1, or its alpha.
enum { ROLE_W1_B = ADAPTER_PARTS, ROLE_ALPHA, ROLE_COUNT };

// A bit for each of families[].
typedef unsigned FamilySet;

static inline bool family_set_has(FamilySet set, int index) {
    return set >> index & 1;
}

// A layer as the file has it, which may be several of the model's.
typedef struct {
    char name[LAYER_NAME_BYTES]; // as its keys spell it, without their prefix
    FamilySet families;          // those that have a layer of this name
    // These two follow from the family: see stored_layer_read_as.
    LayerNames names; // with one part, if its keys have diffusers' names
    bool has_original_name;
    const AdapterKind *kind;
    char peft_name[2 * LAYER_NAME_BYTES];  // what the patterns of PEFT's config are matched against
    const TensorInfo *tensors[ROLE_COUNT]; // it has all of its kind's parts
    double scale;                          // alpha / rank, which peft_set_scales sets
} StoredLayer;

typedef struct {
    StoredLayer *items; // the caller frees them
    int count;
} StoredLayers;

// Groups the file's tensors, and sets its kind and count of encoder keys. `layers` starts zeroed.
// Fails, naming them, if there are keys that are not a known layer's part or alpha.
bool adapter_keys_group(AdapterFile *file, StoredLayers *layers, Error *error);

typedef struct {
    int64_t inputs, outputs;
} LayerSides;

// As its tensors' shapes give them, which need not have been checked.
LayerSides stored_layer_sides(const StoredLayer *layer);

// Sets the layer's names to what its keys mean in this family. False if it has no such layer.
bool stored_layer_read_as(const Family *family, StoredLayer *layer);

// Whether the key is for a text encoder or a ControlNet, which a pipeline's adapter may cover too.
bool adapter_key_is_for_other_model(const char *key);

// A transformer's tensors in Black Forest Labs' or Stability's single file, to and from diffusers' names.
#pragma once

#include "models/layer_names.h"
#include "safetensors/safetensors.h"

// What precedes the transformer's tensors in Stability's files, and in any that holds other parts too.
#define ORIGINAL_TRANSFORMER_PREFIX "model.diffusion_model."

// Shows the tensors under diffusers' names, if they have a publisher's.
bool transformer_use_diffusers_names(TensorFiles *files, Error *error);

// One tensor of a file to be written: the rows of its parts, one after another.
typedef struct {
    char *name;
    const TensorInfo *parts[MAX_FUSED_PARTS];
    int part_count;
    bool swaps_halves;
} JoinedTensor;

// How the publisher's file is made of these tensors, or with PUBLISHER_ANY diffusers' file. Those that are
// not floating-point are left out. The caller frees the array and its names, even after a failure.
bool transformer_list_joined(const TensorFiles *files, Publisher publisher, JoinedTensor **tensors,
                             int64_t *count, Error *error);

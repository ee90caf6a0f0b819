// A transformer's tensors in its family's original single file, to and from diffusers' names.
#pragma once

#include "models/family.h"

// Shows the tensors under diffusers' names, if they have a family's original names.
bool transformer_use_diffusers_names(TensorFiles *files, Error *error);

// One tensor of a file to be written: the rows of its parts, one after another.
typedef struct {
    char *name;
    const TensorInfo *parts[MAX_FUSED_PARTS];
    int part_count;
    bool is_flat; // written as a vector
    bool swaps_halves;
} JoinedTensor;

// How the family's single file is made of these tensors, or with NULL diffusers' file. Those that are
// not floating-point are left out. The caller frees the array and its names, even after a failure.
bool transformer_list_joined(const TensorFiles *files, const Family *family, JoinedTensor **tensors,
                             int64_t *count, Error *error);

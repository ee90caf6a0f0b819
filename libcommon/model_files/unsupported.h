// Names for the models and parts that no family reads, from configs/unsupported_models.json.
//
// A row there has a "title", and the starts of diffusers' "classes" and of "hub_ids", less an "other_hub_id".
// Each list in its "tensors" holds pieces of names that are all in such a file, and "lacks" is a piece that
// is not. The first row that fits is taken.
#pragma once

#include "safetensors/safetensors.h"

typedef enum {
    UNSUPPORTED_TRANSFORMERS,
    UNSUPPORTED_PARTS,
    UNSUPPORTED_PART_FILES, // parts that cannot be read without their folder's config
} UnsupportedList;

// Each gives a title that the caller frees, or NULL if no row fits.
char *unsupported_by_class(const char *class_name);
char *unsupported_by_hub_id(const char *id);
char *unsupported_by_tensors(UnsupportedList list, const TensorFiles *files);

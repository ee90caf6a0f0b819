// Reads the sizes in a model's config file, and refuses one that asks for what its graph here does not do.
#pragma once

#include "base/json.h"

// Succeeds if the file has each member of the object `supported`, which is released. An optional key may be
// absent or null.
bool config_supports(const JsonFile *file, JsonNeed need, json_t *supported, Error *error);

typedef struct {
    const char *key;
    int64_t *value;
    int64_t usual; // for an absent key
    int64_t min, max;
} ConfigSize;

// The list ends with a zeroed entry.
bool config_read_sizes(const JsonFile *file, const ConfigSize *sizes, Error *error);

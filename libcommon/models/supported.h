// Reads the sizes in a model's config file, and refuses one that asks for what its graph here does not do.
#pragma once

#include "base/json.h"

// Succeeds if the key holds `supported`, which is released; or if it is optional and absent or null.
bool config_supports(const JsonFile *file, const char *key, JsonNeed need, json_t *supported, Error *error);

typedef struct {
    const char *key;
    int64_t *value;
    int64_t usual; // for an absent key
    int64_t min, max;
} ConfigSize;

// The list ends with a zeroed entry.
bool config_read_sizes(const JsonFile *file, const ConfigSize *sizes, Error *error);

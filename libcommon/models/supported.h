// Refuses a model whose config file asks for something that its graph here does not do.
#pragma once

#include "base/json.h"

// Succeeds if the key holds `supported`, which is released; or if it is optional and absent or null.
bool config_supports(const JsonFile *file, const char *key, JsonNeed need, json_t *supported, Error *error);

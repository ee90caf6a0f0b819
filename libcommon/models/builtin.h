// The models described under configs/models/: an object with each component's config, "hub" for where the
// model is published and whether it is known to be "gated", its "architecture" in the metadata of safetensors
// files, and its "name". One that is "derived" stands for other people's fine-tunes of the model that "hub"
// names. A file may "extend" another, and a component's config one in configs/model_parts.json. Each call
// gives a new object, or NULL if there is no such model.
#pragma once

#include "models/family.h"

json_t *builtin_model_by_name(const char *name);
json_t *builtin_model_by_hub_id(const char *id);

const Family *builtin_model_family(const json_t *model);

// The id of the repository that holds this very model; NULL for a derived one, or for NULL.
const char *builtin_model_hub_id(const json_t *model);

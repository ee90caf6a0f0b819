// A single file has no configs, so its parts' sizes are read from their tensors' shapes.
#pragma once

#include "base/json.h"
#include "model_files/weight_view.h"

// In the metadata of a single file that we wrote, since shapes do not show it.
#define ROPE_AXES_METADATA "axes_dims_rope"

typedef enum {
    CONFIG_PUBLISHED, // the sizes are those of the config that was given
    CONFIG_RESIZED,   // they differ, and what shapes cannot show follows the published models' rules
    CONFIG_UNKNOWN    // they differ, and those rules do not apply
} ConfigFit;

// Puts the sizes of the tensors, which have diffusers' names, into a built-in model's config for that part.
ConfigFit config_infer(json_t *config, PartKind kind, const TensorFiles *files);

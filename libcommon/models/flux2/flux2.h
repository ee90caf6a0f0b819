// What the files of FLUX.2's folder share.
#pragma once

#include "models/family.h"

extern const Architecture flux2_architecture;
extern const WeightNaming flux2_naming;

void flux2_infer_config(json_t *config, const TensorFiles *files);

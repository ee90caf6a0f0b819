// What the files of Qwen-Image 2.1's folder share.
#pragma once

#include "models/family.h"

extern const Architecture qwen_image21_architecture;
extern const WeightNaming qwen_image21_naming;

bool qwen_image21_read_config(const JsonFile *file, TransformerConfig *config, Error *error);
void qwen_image21_infer_config(json_t *config, const TensorFiles *files);

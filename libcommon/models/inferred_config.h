// A single file has no configs, so its parts' sizes are read from their tensors' shapes. The tensors have
// diffusers' names, and `config` starts as a published model's.
#pragma once

#include "base/json.h"
#include "safetensors/safetensors.h"

// A tensor's size along one axis; 0 if there is no such tensor or axis.
int64_t shape_of(const TensorFiles *files, int axis, const char *name);

// One more than the highest number that follows `start` in a name, so that a gap is reported as missing.
int count_numbered(const TensorFiles *files, const char *start);

// A size of 0 changes nothing, so that the missing tensor is named when it is needed.
void config_set_size(json_t *config, const char *key, int64_t size);

// The sizes of the double blocks and their inputs (blocks/mmdit.h).
void infer_mmdit_config(json_t *config, const TensorFiles *files);

// For Part.infer_config.
bool infer_vae_config(json_t *config, const TensorFiles *files);
bool infer_clip_config(json_t *config, const TensorFiles *files);
bool infer_t5_config(json_t *config, const TensorFiles *files);
bool infer_language_model_config(json_t *config, const TensorFiles *files);

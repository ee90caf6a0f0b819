// Quantized weights in a file. Of these only fp8 with at most one scale for a tensor is read, and ComfyUI's
// NVFP4.
#pragma once

#include "safetensors/safetensors.h"

// Whether a tensor is no weight, but says how another is quantized.
bool quantized_is_bookkeeping(const char *name);

// Fails, naming the format, if this tensor shows one that is not read.
bool quantized_check_name(const TensorInfo *tensor, Error *error);

// Gives a copy of one of the tensors its scales, or fails naming its format. `declared` is the file's
// _quantization_metadata or NULL, and may name the layers without `prefix`.
bool quantized_read_scales(const TensorFiles *files, const json_t *declared, const char *prefix,
                           TensorInfo *weight, Error *error);

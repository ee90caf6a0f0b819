// NVFP4 matrices as ComfyUI stores them. A value is an E2M1 code, times the E4M3 scale of its block of 16
// columns, times the tensor's scale. A byte holds two codes, the first in its high half.
#pragma once

#include "safetensors/safetensors.h"

// Makes a matrix of packed codes, which has its scale, show the values. Fails unless the two fit each other.
bool nvfp4_view(TensorInfo *matrix, const TensorInfo *block_scales, Error *error);

// The block scales of a view, as bytes: those of all rows of the stored matrix.
TensorInfo nvfp4_block_scales(const TensorInfo *matrix);

// tensor_read for a view. It allocates nothing.
bool nvfp4_read(const TensorInfo *matrix, int64_t first, int64_t count, void *data, DType type, Error *error);

// Tensor cores take 8-bit operands only with the depth along their rows, so a backward product needs W^T.
#pragma once

#include "kernels/cuda/gpu.h"

// The sides of `to` are multiples of 16. Unless `scales` is NULL, `from` is a whole matrix in an 8-bit format
// of kernels/quantized.h, and its row scales are gathered there.
bool gpu_transpose_codes(Gpu *gpu, Matrix to, float *scales, Matrix from, Error *error);

// The products with a quantized matrix.
#pragma once

#include "kernels/ops.h"

void reference_quantized_gemm(const OpCall *call);
void reference_int8_gemm(const OpCall *call);

// Multiplies `count` values by the H of kernels/quantized.h, in blocks of `width`.
void reference_rotate(double *values, int64_t count, int width);

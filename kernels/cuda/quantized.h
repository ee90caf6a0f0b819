// Products with a quantized matrix: the two ops, in quantized.c, and their kernels.
#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/quantized.h"

GpuLibraryOp gpu_quantized_gemm, gpu_int8_gemm;

// dequantize.cu
bool gpu_dequantize(Gpu *gpu, Matrix values, QuantizedPart part, Error *error);

// int8.cu. Bytes are signed here, and widths are multiples of QUANT_GROUP.

// The scales and the rotation on one side of a matrix in QUANT_ROTATED.
typedef struct {
    Matrix scales; // fp32 [1, width]
    int rotation;
} Int8Side;

bool gpu_gather_row_scales(Gpu *gpu, Matrix scales, Matrix codes, int64_t k, Error *error);
bool gpu_transpose_bytes(Gpu *gpu, Matrix to, Matrix from, Error *error);
// Scales and rotates each row of x, and rounds it to multiples of its own step.
bool gpu_round_to_int8(Gpu *gpu, Matrix bytes, float *steps, Matrix x, Int8Side side, Error *error);
// sums = a b^T, without a library and without tensor cores.
bool gpu_multiply_bytes(Gpu *gpu, Matrix sums, Matrix a, Matrix b, Error *error);

typedef struct {
    Matrix out, sums, bias;
    const float *steps;
    Int8Side side;
    bool accumulate;
} Int8Result;

// out (+)= the int32 sums times their row's step, rotated and scaled, plus the bias.
bool gpu_finish_int8(Gpu *gpu, const Int8Result *result, Error *error);

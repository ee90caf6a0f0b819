// OP_QUANTIZED_GEMM in fp8 where fp8_suits, in fp8_gemm.c, and its kernel, in fp8.cu.
#pragma once

#include "kernels/cuda/fp8_layout.h"
#include "kernels/cuda/kernels.h"
#include "kernels/quantized.h"

GpuLibraryOp gpu_fp8_gemm;

typedef struct {
    Matrix x, x_codes;
    Matrix weights;                  // codes [out's columns, depth]: W's own, or their transpose
    float *x_scales, *weight_scales; // one for each row
    float *depth_scales;             // with the transpose, W's row scales; else NULL
} Fp8Operands;

// Rounds x, times any depth scales, into its codes and scales. It writes the weights' scales too, which are 1
// for the transpose.
bool gpu_round_to_fp8(Gpu *gpu, const Fp8Operands *operands, Error *error);

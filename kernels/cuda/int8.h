// OP_INT8_GEMM, in int8_gemm.c, and its kernels. Bytes are signed here, and widths are multiples of
// QUANT_GROUP.
#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/quantized.h"

GpuLibraryOp gpu_int8_gemm;

// What is left of the op once x is rounded: out (+)= the sums of x W^T, or of x W, times their row's step,
// rotated and scaled, plus the bias and the low-rank term.
typedef struct {
    Matrix x, w, column_scales, bias, out;
    float *steps;
    bool backward, accumulate;
    LoraParams lora; // in 16 bits; ranks, columns and addresses are multiples of four elements
    Matrix left, rights[LORA_MAX_SEGMENTS];
} Int8Product;

// int8_rounding.cu
bool gpu_gather_row_scales(Gpu *gpu, Matrix scales, Matrix codes, int64_t k, Error *error);
// Multiplies each row of x by `scales`, rotates it, and rounds it to multiples of its own step.
bool gpu_round_to_int8(Gpu *gpu, Matrix bytes, float *steps, Matrix x, Matrix scales, int rotation,
                       Error *error);

// int8_product.cu. Not for Turing.
bool gpu_multiply_int8(Gpu *gpu, const Int8Product *product, Error *error);

// int8_panels.cu
// sums = a b^T, without a library and without tensor cores.
bool gpu_multiply_bytes(Gpu *gpu, Matrix sums, Matrix a, Matrix b, Error *error);
// `sums` are int32, for the output's columns from `first_col` on, which is a multiple of WIDEST_ROTATION.
bool gpu_finish_int8(Gpu *gpu, const Int8Product *product, Matrix sums, int64_t first_col, Error *error);

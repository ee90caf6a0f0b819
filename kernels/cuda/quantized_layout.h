// As workspace.h, for the products with a coded matrix.
#pragma once

#include "kernels/ops.h"

// OP_QUANTIZED_GEMM gives some of the output's columns at a time, from weights at the start of the workspace.
typedef struct {
    int64_t cols;
    int64_t sums, sums_rows; // the offset of fp32 [sums_rows, cols], as gemm_sums_rows asks
    int64_t bytes;
} WidenedLayout;

WidenedLayout widened_layout(const OpCall *call);

// OP_INT8_GEMM gives a rectangle of the output at a time.
typedef struct {
    int64_t rows, cols;
    // Offsets.
    int64_t row_scales; // fp32 [1, n]
    int64_t x, steps;   // int8 [rows, depth], and fp32 [rows]
    int64_t transposed; // int8 [cols, depth], for the backward product
    int64_t sums;       // int32 [rows, cols]
    int64_t bytes, launches;
} Int8Layout;

Int8Layout int8_layout(const OpCall *call);

// Frozen weights in 8 or 4 bits. A matrix W [n, k] is stored as uint8 [n, quant_row_bytes(format, k)],
// or wider, aligned to QUANT_ROW_ALIGNMENT. Each row holds its codes (the 8- or 4-bit values), padded with
// whole groups, and then its fp32 scales.
//
//     QUANT_E4M3, QUANT_E5M2   an fp8 value, times the row's scale
//     QUANT_INT8               an integer from -127 to 127, times the row's scale
//     QUANT_NF4                one of 16 levels, times its group's scale. Byte j of a group holds element
//                              j in its low half, and element j + 32 in its high half
//     QUANT_ROTATED            W = diag(r) H Q H diag(c), where Q and r are stored as in QUANT_INT8, and the
//                              column scales c are stored separately. n and k are multiples of QUANT_GROUP
//
// H mixes each block of 4^p neighbours: it is the Kronecker power of the reflection that takes each of four
// values to half their sum minus itself. So it is a Hadamard matrix and its own inverse. It spreads an
// outlier evenly over the block, and leaves a constant as it is. Blocks have QUANT_GROUP rows, and
// rotation_width(k) columns.
//
// The inline functions are the same in C and CUDA.
#pragma once

#include "kernels/host_device.h"
#include "kernels/ops.h"

#include <math.h>

enum {
    QUANT_GROUP = 64,
    QUANT_ROW_ALIGNMENT = 32,
    WIDEST_ROTATION = 256,
    LARGEST_INT8 = 127,
    LARGEST_E4M3 = 448
};
// Tensor cores read the rows of an fp8 product in place, so those are padded to whole cache lines.
enum { FP8_ROW_ALIGNMENT = 128 };
// The largest inner dimension of OP_INT8_GEMM, so that no sum overflows 32 bits.
enum { MOST_INT8_DEPTH = 1 << 17 };
// Stands in for a smaller maximum, whose reciprocal could overflow.
#define LEAST_MAXIMUM 1e-30F

// The quantiles of a normal distribution that QLoRA defines.
#define NF4_LEVELS                                                                                          \
    {                                                                                                       \
        -1.0F, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F, -0.28444138169288635F,    \
            -0.18477343022823334F, -0.09105003625154495F, 0.0F, 0.07958029955625534F, 0.16093020141124725F, \
            0.24611230194568634F, 0.33791524171829224F, 0.44070982933044434F, 0.5626170039176941F,          \
            0.7229568362236023F, 1.0F                                                                       \
    }

HOST_DEVICE bool quant_is_fp8(QuantFormat format) {
    return format == QUANT_E4M3 || format == QUANT_E5M2;
}

HOST_DEVICE int64_t quant_groups(int64_t k) {
    return (k + QUANT_GROUP - 1) / QUANT_GROUP;
}

// Where a row's scales start.
HOST_DEVICE int64_t quant_scales_offset(QuantFormat format, int64_t k) {
    return quant_groups(k) * (format == QUANT_NF4 ? QUANT_GROUP / 2 : QUANT_GROUP);
}

HOST_DEVICE int64_t quant_row_bytes(QuantFormat format, int64_t k) {
    int64_t bytes = quant_scales_offset(format, k) + 4 * (format == QUANT_NF4 ? quant_groups(k) : 1);
    return (bytes + QUANT_ROW_ALIGNMENT - 1) / QUANT_ROW_ALIGNMENT * QUANT_ROW_ALIGNMENT;
}

HOST_DEVICE uint8_t *quant_row(const Matrix *codes, int64_t row) {
    return (uint8_t *)codes->data + row * codes->stride;
}

HOST_DEVICE float *quant_scales(const Matrix *codes, QuantFormat format, int64_t k, int64_t row) {
    return (float *)(quant_row(codes, row) + quant_scales_offset(format, k));
}

HOST_DEVICE int rotation_width(int64_t k) {
    return k % WIDEST_ROTATION == 0 ? WIDEST_ROTATION : QUANT_GROUP;
}

// The scale for a row of x in an fp8 product: the least power of two that brings its largest magnitude below
// LARGEST_E4M3. It is NaN for a row that is not finite, and so is then that row's result.
HOST_DEVICE float fp8_row_scale(float largest) {
    int exponent;
    frexpf(fmaxf(largest, LEAST_MAXIMUM) * (1.0F / LARGEST_E4M3), &exponent);
    return largest < INFINITY ? ldexpf(1, exponent) : NAN;
}

// The k of a product with a quantized matrix.
HOST_DEVICE int64_t quantized_inputs(const OpCall *call) {
    return call->params.quantized.backward ? call->out[0].cols : call->in[0].cols;
}

// A rectangle of a quantized matrix of k columns, whose first column starts a group.
typedef struct {
    Matrix codes; // the rectangle's rows
    QuantFormat format;
    int64_t k, first_col;
} QuantizedPart;

// OP_QUANTIZED_GEMM as OP_GEMMs, each of which gives some of the output's columns from a part of W that was
// dequantized into the start of the workspace.
typedef struct {
    QuantizedPart part;
    OpCall gemm; // its second input is to receive the part
} QuantizedPanel;

// The columns of the output that one panel gives, if it may take about `most_bytes`.
int64_t quantized_panel_cols(const OpCall *call, int64_t most_bytes);
// The product's own workspace is left to the caller.
QuantizedPanel quantized_panel(const OpCall *call, int64_t first_col, int64_t cols);

// The rest runs on the host, on the calling thread. `values` are rows of W in any floating type, and `codes`
// the same rows of the result.

// Rounds to nearest, with scales that give the largest magnitude the largest code. Not for
// QUANT_ROTATED. A row with a value that is not finite gets a scale that is not.
void quantize_rows(QuantFormat format, const Matrix *values, const Matrix *codes);
// Not for QUANT_ROTATED.
void dequantize_part(const QuantizedPart *part, const Matrix *values);
float matrix_row_norm(const Matrix *values, int64_t row);

// Adds to each of `sums` its column's squares, once every row is scaled to a mean magnitude of 1.
void quant_add_column_squares(const Matrix *values, float *sums);
// QUANT_GROUP rows of QUANT_ROTATED. `scratch` has room for them in fp32.
void quantize_rotated(const Matrix *values, const float *column_scales, float *scratch, const Matrix *codes);

// The definition of every op of kernels/ops.h: plain loops over host memory, in double precision.
#pragma once

#include "kernels/ops.h"

// It needs no workspace, and never fails.
void reference_run(const OpCall *call);

// One element of a host matrix of fp32, bf16, fp16, uint8 or int32.
static inline double matrix_get(const Matrix *m, int64_t row, int64_t col) {
    int64_t index = row * m->stride + col;
    if (m->type == DTYPE_F32)
        return ((const float *)m->data)[index];
    if (m->type == DTYPE_BF16)
        return bf16_to_float(((const uint16_t *)m->data)[index]);
    if (m->type == DTYPE_F16)
        return f16_to_float(((const uint16_t *)m->data)[index]);
    if (m->type == DTYPE_U8)
        return ((const uint8_t *)m->data)[index];
    return ((const int32_t *)m->data)[index];
}

static inline void matrix_set(const Matrix *m, int64_t row, int64_t col, double value) {
    int64_t index = row * m->stride + col;
    if (m->type == DTYPE_F32)
        ((float *)m->data)[index] = (float)value;
    else if (m->type == DTYPE_BF16)
        ((uint16_t *)m->data)[index] = bf16_from_float((float)value);
    else if (m->type == DTYPE_F16)
        ((uint16_t *)m->data)[index] = f16_from_float((float)value);
    else if (m->type == DTYPE_U8)
        ((uint8_t *)m->data)[index] = (uint8_t)value;
    else
        ((int32_t *)m->data)[index] = (int32_t)value;
}

// Sizes and copies in a Multiplier's 32-bit words, each of which is one fp32 or two bf16.
#pragma once

#include "kernels/cpu/kernels.h"

#ifdef __x86_64__
extern const Multiplier bf16_multiplier; // for avx512_kernels
#endif

static inline bool multiplier_takes_rows(const Matrix *m) {
    return m->cols % 2 == 0 && m->stride % 2 == 0;
}

static inline int64_t multiplier_words(const Multiplier *m, int64_t depth) {
    return m->type == DTYPE_F32 ? depth : (depth + 1) / 2;
}

// Scratch, `stride` words a row, as a matrix of the multiplier's type.
static inline Matrix multiplier_rows(const Multiplier *m, float *words, int64_t rows, int64_t cols,
                                     int64_t stride) {
    return (Matrix){words, m->type, rows, cols, m->type == DTYPE_F32 ? stride : 2 * stride};
}

// Converts `from` into `words`, as a Product's left operand.
static inline Matrix multiplier_stage(const Multiplier *m, float *words, int64_t stride, const Matrix *from) {
    Matrix rows = multiplier_rows(m, words, from->rows, from->cols, stride);
    m->convert(&rows, from);
    return rows;
}

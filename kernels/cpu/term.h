// A base product's low-rank term, which is added to the product's fp32 sums while they are in the cache. All
// of these do nothing for a call without a term.
#pragma once

#include "kernels/cpu/backend.h"

typedef struct {
    const Cpu *cpu;
    const OpCall *call;
    int64_t left_stride, sums_stride;
    int64_t left, right, sums; // in a worker's scratch
} Term;

// Takes scratch from `floats`, for up to `cols` columns at a time.
Term term_for(const Cpu *cpu, const OpCall *call, int64_t cols, int64_t *floats);
// Packs the right side for these columns of the output.
void term_pack(const Term *term, float *scratch, int64_t col, int64_t cols);
// `sums` starts at this row and column of the output, and has the columns that were packed last.
void term_add(const Term *term, float *scratch, const Matrix *sums, int64_t row, int64_t col);

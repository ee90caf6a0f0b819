// Sums over rows: the gradients of biases, modulations and norms' weights.
#pragma once

#include "kernels/cpu/simd/rows.h"

KERNEL void sum_rows(const Matrix *out, const Matrix *x, const Matrix *factor, int64_t first, int64_t step,
                     bool accumulate) {
    Vec sums[MOST_SUMMED_COLS / LANES];
    memset(sums, 0, (size_t)divide_up(out->cols, LANES) * sizeof(Vec));
    for (int64_t r = first; r < x->rows; r += step) {
        Row terms = row_of(x, r), factors = row_of(factor, r);
        for (int64_t i = 0, v = 0; i < terms.count; i += LANES, v++)
            sums[v] += factors.data ? load(terms, i) * load(factors, i) : load(terms, i);
    }
    Row result = row_of(out, 0);
    for (int64_t i = 0, v = 0; i < result.count; i += LANES, v++)
        store(result, i, accumulate ? load(result, i) + sums[v] : sums[v]);
}

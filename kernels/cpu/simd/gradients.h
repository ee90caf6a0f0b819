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

KERNEL void qk_weight_sums(const OpCall *call, int64_t first_row, int64_t end_row, float *sums) {
    int64_t size = call->out[0].cols, width = call->in[0].cols;
    memset(sums, 0, 2 * (size_t)size * sizeof(float));
    for (int64_t r = first_row; r < end_row; r++) {
        Row angles = row_of(&call->in[1], r / call->params.rope.batch);
        for (int64_t first = 0; first < width; first += size) {
            Row x = row_part(&call->in[0], r, first, size), dy = row_part(&call->in[2], r, first, size);
            Row sum = row_of_floats(first < width / 2 ? sums : sums + size, size);
            Moments m = row_moments(x, false, call->params.rope.epsilon);
            for (int64_t i = 0; i < size; i += LANES)
                store(sum, i,
                      vec_fma(rotate(load(dy, i), angles, i, true), normalised(x, i, m), load(sum, i)));
        }
    }
}

// Dropout, and DoRA's norms.
#pragma once

#include "kernels/cpu/simd/rows.h"
#include "kernels/dropout_mask.h"

KERNEL void dropout(const OpCall *call, Block b) {
    DropoutParams p = call->params.dropout;
    uint32_t threshold = dropout_threshold(p);
    float scale = 1 / (1 - p.probability);
    for (int64_t r = b.first_row; r < b.end_row; r++) {
        Row x = row_in(&call->in[0], r, b), out = row_in(&call->out[0], r, b);
        RandomKey key = dropout_row_key(&call->in[1], p, r);
        for (int64_t i = 0; i < out.count; i += LANES) {
            Bits bits = column_bits(key, b.first_col + i);
            store(out, i, choose(bits >= threshold, load(x, i) * scale, splat(0)));
        }
    }
}

// Two sums at once, so that neither waits for the other.
INLINE float sum_of_squares(Row x) {
    Vec even = splat(0), odd = splat(0);
    for (int64_t i = 0; i < x.count; i += 2 * (int64_t)LANES) {
        Vec first = load(x, i), second = load(x, i + LANES);
        even = vec_fma(first, first, even);
        odd = vec_fma(second, second, odd);
    }
    return sum_lanes(even + odd);
}

KERNEL void dora_norm(const OpCall *call, Block b) {
    const Matrix *gram = &call->in[3];
    float s = call->params.scale;
    for (int64_t r = b.first_row; r < b.end_row; r++) {
        Row up = row_of(&call->in[1], r);
        float along = 0;
        for (int64_t j = 0; j < up.count; j++)
            along += element_of(up, j) * ((const float *)call->in[2].data)[j * call->in[2].stride + r];
        Vec change = splat(0);
        for (int64_t i = 0; i < up.count; i += LANES) {
            Vec mixed = splat(0);
            for (int64_t j = 0; j < up.count; j++) {
                Row products = row_of_floats((const float *)gram->data + j * gram->stride, up.count);
                mixed = vec_fma(splat(element_of(up, j)), load(products, i), mixed);
            }
            change = vec_fma(load(up, i), mixed, change);
        }
        float square = sum_of_squares(row_of(&call->in[0], r)) + s * (2 * along + s * sum_lanes(change));
        float length = sqrtf(square < DORA_LEAST_SQUARE ? DORA_LEAST_SQUARE : square);
        if (call->out[0].rows)
            ((float *)call->out[0].data)[r] = length;
        if (call->out[1].rows)
            ((float *)call->out[1].data)[r] = 1 / length;
    }
}

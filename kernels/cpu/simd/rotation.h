// The H of kernels/quantized.h, and weights in QUANT_ROTATED.
#pragma once

#include "kernels/cpu/simd/quantized.h"

// Reflects each four values that lie `step` apart, a multiple of LANES.
INLINE void reflect_vectors(float *values, int64_t count, int64_t step) {
    for (float *four = values; four < values + count; four += 4 * step) {
        for (float *at = four; at < four + step; at += LANES) {
            Vec a = load_floats(at), b = load_floats(at + step);
            Vec c = load_floats(at + 2 * step), d = load_floats(at + 3 * step);
            Vec half = ((a + b) + (c + d)) * 0.5f;
            store_floats(at, half - a);
            store_floats(at + step, half - b);
            store_floats(at + 2 * step, half - c);
            store_floats(at + 3 * step, half - d);
        }
    }
}

INLINE Vec reflect_lanes(Vec v, int step) {
    Vec pairs = v + exchange(v, step);
    return (pairs + exchange(pairs, 2 * step)) * 0.5f - v;
}

// The steps of 1 and 4.
INLINE void rotate_line(float *line) {
#if LANES == 16
    store_floats(line, reflect_lanes(reflect_lanes(load_floats(line), 1), 4));
#elif LANES == 8
    Vec low = reflect_lanes(load_floats(line), 1), high = reflect_lanes(load_floats(line + LANES), 1);
    Vec half = ((low + exchange(low, 4)) + (high + exchange(high, 4))) * 0.5f;
    store_floats(line, half - low);
    store_floats(line + LANES, half - high);
#else
    for (int i = 0; i < LINE_FLOATS; i += LANES)
        store_floats(line + i, reflect_lanes(load_floats(line + i), 1));
    reflect_vectors(line, LINE_FLOATS, LANES);
#endif
}

KERNEL void rotate_blocks(float *values, int64_t count, int width) {
    for (int64_t i = 0; i < count; i += LINE_FLOATS)
        rotate_line(values + i);
    reflect_vectors(values, count, LINE_FLOATS);
    if (width == WIDEST_ROTATION)
        reflect_vectors(values, count, QUANT_GROUP);
}

// The mean of the squares or of the magnitudes, summed in the same order at every level: a run that resumes
// on another processor must get the same quantized weights.
INLINE float row_mean(Row row, bool squares) {
    Vec sums[LINE_FLOATS / LANES] = {0};
    for (int64_t i = 0; i < row.count; i += LINE_FLOATS) {
#pragma GCC unroll 4
        for (int v = 0; v < LINE_FLOATS / LANES; v++) {
            Vec x = load(row, i + v * LANES);
            sums[v] += squares ? x * x : vec_abs(x);
        }
    }
    float sum = 0;
    for (int i = 0; i < LINE_FLOATS; i++)
        sum += sums[i / LANES][i % LANES];
    return sum / (float)row.count;
}

INLINE float inverse_or_zero(float value) {
    return value > LEAST_MAXIMUM ? 1 / value : 0;
}

KERNEL void add_column_squares(const Matrix *values, float *sums) {
    for (int64_t r = 0; r < values->rows; r++) {
        Row row = row_of(values, r);
        float inverse = inverse_or_zero(row_mean(row, false));
        for (int64_t i = 0; i < row.count; i += LANES) {
            Vec x = load(row, i) * inverse;
            store_floats(sums + i, load_floats(sums + i) + x * x);
        }
    }
}

// Rows and columns are scaled to like magnitudes first, or rounding would swamp a small one once it is mixed.
KERNEL void rotate_and_quantize(const Matrix *values, const float *column_scales, float *scratch,
                                const Matrix *codes) {
    int64_t k = values->cols, count = QUANT_GROUP * k;
    float sizes[QUANT_GROUP];
    for (int64_t r = 0; r < QUANT_GROUP; r++) {
        Row from = row_of(values, r);
        float *row = scratch + r * k;
        for (int64_t i = 0; i < k; i += LANES)
            store_floats(row + i, load(from, i) / load_floats(column_scales + i));
        sizes[r] = sqrtf(row_mean(row_of_floats(row, k), true));
        float inverse = inverse_or_zero(sizes[r]);
        for (int64_t i = 0; i < k; i += LANES)
            store_floats(row + i, load_floats(row + i) * inverse);
        rotate_blocks(row, k, rotation_width(k));
        // Mix rows as soon as they are written, while the cache still holds them.
        for (int64_t step = 1; step < QUANT_GROUP && (r + 1) % (4 * step) == 0; step *= 4)
            reflect_vectors(row + k - 4 * step * k, 4 * step * k, step * k);
    }
    float scale = largest_magnitude(row_of_floats(scratch, count), 0, count) / LARGEST_INT8;
    for (int64_t r = 0; r < QUANT_GROUP; r++) {
        uint8_t *to = memset(quant_row(codes, r), 0, (size_t)codes->cols);
        *quant_scales(codes, QUANT_ROTATED, k, r) = sizes[r] * scale;
        for (int64_t i = 0; i < k; i += LANES)
            store_bytes(to + i, nearest_integer(load_floats(scratch + r * k + i) * (1 / scale)) & 255);
    }
}

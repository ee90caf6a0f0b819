// Packs the register tile's operands, and writes out its sums.
#pragma once

#include "kernels/cpu/simd/tile.h"

KERNEL void pack(float *to, const Matrix *from, int64_t panel_cols) {
    int64_t depth = from->rows, cols = round_up(from->cols, LINE_FLOATS);
    for (int64_t k = 0; k < depth; k++) {
        prefetch_row(from, k + ROWS_AHEAD);
        Row row = row_of(from, k);
        for (int64_t col = 0; col < cols; col += panel_cols) {
            int64_t width = min_i64(panel_cols, cols - col);
            float *line = to + col * depth + k * width;
            for (int64_t i = 0; i < width; i += LANES)
                store_floats(line + i, load(row, col + i));
        }
    }
}

// Transposing works on 8 x 8 words at every level. A word is one fp32 or two bf16.
typedef uint32_t Words __attribute__((vector_size(32)));
#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Words){__VA_ARGS__})
#endif

INLINE void transpose_words(Words w[8]) {
    Words pairs[8], fours[8];
#pragma GCC unroll 4
    for (int i = 0; i < 8; i += 2) {
        pairs[i] = SHUFFLE(w[i], w[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        pairs[i + 1] = SHUFFLE(w[i], w[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
#pragma GCC unroll 4
    for (int i = 0; i < 8; i += 2) {
        int first = i / 4 * 4 + i / 2 % 2;
        fours[i] = SHUFFLE(pairs[first], pairs[first + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        fours[i + 1] = SHUFFLE(pairs[first], pairs[first + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        w[i] = SHUFFLE(fours[i], fours[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        w[i + 4] = SHUFFLE(fours[i], fours[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
}

// Eight words of a row. F16C widens only whole vectors, so fp16 is widened here, before it is transposed.
INLINE void load_words(Words *w, const char *source, DType type) {
    if (type != DTYPE_F16) {
        memcpy(w, source, sizeof *w);
        return;
    }
#if LANES >= 8
    *w = (Words)_mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)source));
#else
    dtype_convert(w, DTYPE_F32, source, type, 8);
#endif
}

// Eight rows of `from` become eight columns of `to`, as far as whole blocks reach. Returns that depth.
INLINE int64_t transpose_rows(float *to, int64_t width, const Matrix *from, int64_t first, DType type) {
    bool is_bf16 = type == DTYPE_BF16;
    int64_t element = dtype_bytes(type), step = is_bf16 ? 16 : 8, pitch = from->stride * element;
    int64_t depth = from->cols / step * step, ahead = first + 16 <= from->rows ? 8 * pitch : 0;
    const char *source = row_of(from, first).data;
    for (int64_t k = 0; k < depth; k += step, source += step * element) {
        Words w[8];
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) {
            load_words(&w[i], source + i * pitch, type);
            __builtin_prefetch(source + i * pitch + ahead);
        }
        transpose_words(w);
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) {
            Words even = is_bf16 ? w[i] << 16 : w[i], odd = w[i] & 0xffff0000;
            memcpy(to, &even, sizeof even);
            to += width;
            if (is_bf16) {
                memcpy(to, &odd, sizeof odd);
                to += width;
            }
        }
    }
    return depth;
}

KERNEL void pack_transposed(float *to, const Matrix *from, int64_t panel_cols) {
    int64_t depth = from->cols, cols = round_up(from->rows, LINE_FLOATS);
    for (int64_t col = 0; col < cols; col += 8) {
        int64_t panel = col / panel_cols * panel_cols, width = min_i64(panel_cols, cols - panel), done = 0;
        float *columns = to + panel * depth + (col - panel);
        if (col + 8 <= from->rows)
            done = from->type == DTYPE_BF16  ? transpose_rows(columns, width, from, col, DTYPE_BF16)
                   : from->type == DTYPE_F16 ? transpose_rows(columns, width, from, col, DTYPE_F16)
                                             : transpose_rows(columns, width, from, col, DTYPE_F32);
        for (int64_t k = done; k < depth; k++) {
            memset(columns + k * width, 0, sizeof(Words));
            for (int64_t i = 0; i < min_i64(8, from->rows - col); i++)
                columns[k * width + i] = element_of(row_of(from, col + i), k);
        }
    }
}

INLINE void copy_row(Row to, Row from) {
    if (to.type == from.type) {
        memcpy(to.data, from.data, (size_t)(to.count * dtype_bytes(to.type)));
        return;
    }
    int64_t i = 0;
    // Every product converts its operands to fp32, so that case has its own loop.
    for (; to.type == DTYPE_F32 && i + LANES <= to.count; i += LANES)
        store_floats(to.data + 4 * i, load_whole(from.data, from.type, i));
    for (; i < to.count; i += LANES)
        store(to, i, load(from, i));
}

KERNEL void convert(const Matrix *to, const Matrix *from) {
    for (int64_t r = 0; r < from->rows; r++) {
        prefetch_row(from, r + ROWS_AHEAD);
        copy_row(row_of(to, r), row_of(from, r));
    }
}

INLINE void finish_rows(const Matrix *out, const Matrix *sums, float alpha, const Matrix *bias,
                        bool accumulate, DType type, bool is_usual) {
    Row offset = row_as(row_of(bias, 0), type, is_usual);
    for (int64_t r = 0; r < out->rows; r++) {
        prefetch_row(out, r + ROWS_AHEAD);
        Row to = row_as(row_of(out, r), type, is_usual);
        Row from = row_as(row_of_floats((const float *)sums->data + r * sums->stride, to.count), DTYPE_F32,
                          is_usual);
        for (int64_t i = 0; i < to.count; i += LANES) {
            Vec v = load(from, i) * alpha;
            if (offset.data)
                v += load(offset, i);
            store(to, i, accumulate ? v + load(to, i) : v);
        }
    }
}

KERNEL void finish(const Matrix *out, const Matrix *sums, float alpha, const Matrix *bias, bool accumulate) {
    if (is_usual_matrix(out, DTYPE_BF16) && is_usual_matrix(bias, DTYPE_BF16))
        finish_rows(out, sums, alpha, bias, accumulate, DTYPE_BF16, true);
    else if (is_usual_matrix(out, DTYPE_F32) && is_usual_matrix(bias, DTYPE_F32))
        finish_rows(out, sums, alpha, bias, accumulate, DTYPE_F32, true);
    else
        finish_rows(out, sums, alpha, bias, accumulate, out->type, false);
}

KERNEL float dot(const Matrix *a, const Matrix *b) {
    Row left = row_of(a, 0), right = row_of(b, 0);
    Vec sum = splat(0);
    for (int64_t i = 0; i < left.count; i += LANES)
        sum = vec_fma(load(left, i), load(right, i), sum);
    return sum_lanes(sum);
}

// The register tile of every floating matrix product. A level whose words are not floats defines
// broadcast_word and multiply_words.
#pragma once

#include "kernels/cpu/simd/vector.h"

#ifndef multiply_words
#define broadcast_word splat
#define multiply_words vec_fma
#endif

enum { PANEL_COLS = TILE_VECTORS * LANES };

enum { STEPS_PER_SPAN = 16 };

// `rows` and `vectors` are constants wherever these are inlined, so the sums stay in registers.
INLINE void multiply_step(Vec sums[PRODUCT_ROWS][TILE_VECTORS], const float *a, int64_t row_step,
                          const float *b, int rows, int vectors) {
    Vec right[TILE_VECTORS];
#pragma GCC unroll 4
    for (int64_t v = 0; v < vectors; v++)
        right[v] = load_floats(b + v * LANES);
#pragma GCC unroll 6
    for (int r = 0; r < rows; r++) {
        Vec left = broadcast_word(a[r * row_step]);
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++)
            sums[r][v] = multiply_words(left, right[v], sums[r][v]);
    }
}

INLINE void multiply_tile(const Product *p, PrefetchCursor *cursor, int64_t tile_spans, const float *a,
                          const float *b, float *c, int rows, int vectors) {
    int64_t row_step = p->a_row_step, depth_step = p->a_depth_step, c_stride = p->c_stride;
    int64_t width = (int64_t)vectors * LANES;
    Vec sums[PRODUCT_ROWS][TILE_VECTORS];
#pragma GCC unroll 6
    for (int r = 0; r < rows; r++) {
#pragma GCC unroll 4
        for (int64_t v = 0; v < vectors; v++) {
            sums[r][v] = splat(0);
            if (v * LANES % LINE_FLOATS == 0)
                __builtin_prefetch(c + r * c_stride + v * LANES, 1);
        }
    }
    const float *end = b + p->depth * width;
    for (int64_t spans = rows == PRODUCT_ROWS ? min_i64(tile_spans, cursor->spans) : 0; spans > 0; spans--) {
        prefetch_span(cursor);
#pragma GCC unroll 2
        for (const float *stop = b + STEPS_PER_SPAN * width; b != stop; a += depth_step, b += width)
            multiply_step(sums, a, row_step, b, rows, vectors);
    }
#pragma GCC unroll 4
    for (; b != end; a += depth_step, b += width)
        multiply_step(sums, a, row_step, b, rows, vectors);
    bool add = p->add;
#pragma GCC unroll 6
    for (int r = 0; r < rows; r++, c += c_stride) {
#pragma GCC unroll 4
        for (int64_t v = 0; v < vectors; v++)
            store_floats(c + v * LANES, add ? sums[r][v] + load_floats(c + v * LANES) : sums[r][v]);
    }
}

INLINE void multiply_rows(const Product *p, PrefetchCursor *cursor, int64_t tile_spans, int64_t first,
                          int rows) {
    const float *a = p->a + first * p->a_row_step;
    int64_t cols = round_up(p->cols, LINE_FLOATS);
    for (int64_t col = 0; col < cols; col += PANEL_COLS) {
        const float *b = p->b + col * p->depth;
        float *c = p->c + first * p->c_stride + col;
        if (cols - col >= PANEL_COLS)
            multiply_tile(p, cursor, tile_spans, a, b, c, rows, TILE_VECTORS);
#if TILE_VECTORS == 4
        else if (cols - col == 3 * (int64_t)LANES)
            multiply_tile(p, cursor, tile_spans, a, b, c, rows, 3);
        else if (cols - col == 2 * (int64_t)LANES)
            multiply_tile(p, cursor, tile_spans, a, b, c, rows, 2);
        else
            multiply_tile(p, cursor, tile_spans, a, b, c, rows, 1);
#endif
    }
}

KERNEL void multiply(const Product *p) {
    PrefetchCursor cursor = prefetch_start(p->prefetch);
    int64_t tiles = divide_up(p->rows, PRODUCT_ROWS) * divide_up(p->cols, PANEL_COLS);
    int64_t tile_spans = min_i64(divide_up(cursor.spans, tiles), p->depth / STEPS_PER_SPAN), row = 0;
    // Eight rows are quicker as 4 + 4 than as 6 + 2, which has too few sums to hide the latency.
    for (; p->rows - row >= PRODUCT_ROWS && p->rows - row != 8; row += PRODUCT_ROWS)
        multiply_rows(p, &cursor, tile_spans, row, PRODUCT_ROWS);
    for (; p->rows - row >= 4; row += 4)
        multiply_rows(p, &cursor, tile_spans, row, 4);
    for (; row < p->rows; row++)
        multiply_rows(p, &cursor, tile_spans, row, 1);
}

// Rows of a large matrix lie on different pages, where the processor does not look ahead by itself.
INLINE void prefetch_row(const Matrix *m, int64_t row) {
    if (row >= m->rows)
        return;
    const char *data = row_of(m, row).data;
    int64_t bytes = min_i64(m->cols * dtype_bytes(m->type), 2 * KIB);
    for (int64_t i = 0; i < bytes; i += CACHE_LINE_BYTES)
        __builtin_prefetch(data + i);
}

enum { ROWS_AHEAD = 4 };

// Memory that a product prefetches while it multiplies, so that packing the next operands does not wait for
// them. A burst of prefetches before the product would stall just as the loads do.
#pragma once

#include "base/memory.h"
#include "kernels/ops.h"

enum { CACHE_LINE_BYTES = 64, SPAN_BYTES = 4 * CACHE_LINE_BYTES };

// The matrices are taken in order, a span of a row at a time. Any of them may be empty.
typedef struct {
    Matrix matrices[3];
} Prefetch;

// One of `shares` equal sets of rows.
static inline Matrix prefetch_share(Matrix m, int64_t share, int64_t shares) {
    int64_t first = m.rows * share / shares;
    return matrix_part(m, first, m.rows * (share + 1) / shares - first, 0, m.cols);
}

typedef struct {
    const Matrix *next; // to be begun
    const char *row;
    int64_t offset, row_bytes, pitch, rows;
    int64_t spans; // left, in all the matrices
} PrefetchCursor;

// `prefetch` may be NULL.
static inline PrefetchCursor prefetch_start(const Prefetch *prefetch) {
    PrefetchCursor cursor = {.next = prefetch ? prefetch->matrices : NULL};
    for (int i = 0; prefetch && i < COUNT_OF(prefetch->matrices); i++) {
        const Matrix *m = &prefetch->matrices[i];
        cursor.spans += m->rows * divide_up(m->cols * dtype_bytes(m->type), SPAN_BYTES);
    }
    return cursor;
}

// Prefetches the next span into the L2 cache. One must be left.
static inline __attribute__((always_inline)) void prefetch_span(PrefetchCursor *c) {
    for (; __builtin_expect(!c->rows, 0); c->next++) {
        int64_t element = dtype_bytes(c->next->type);
        c->row = c->next->data;
        c->row_bytes = c->next->cols * element;
        c->pitch = c->next->stride * element;
        c->rows = c->row_bytes ? c->next->rows : 0;
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < SPAN_BYTES; i += CACHE_LINE_BYTES)
        __builtin_prefetch(c->row + c->offset + i, 0, 2);
    c->spans--;
    c->offset += SPAN_BYTES;
    if (c->offset >= c->row_bytes) {
        c->offset = 0;
        c->row += c->pitch;
        c->rows--;
    }
}

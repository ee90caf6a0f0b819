// A list of memory that a product prefetches while it multiplies, so that packing the next operands does not
// wait for them. A burst of prefetches before the product would stall just as the loads do.
#pragma once

#include "base/memory.h"
#include "kernels/ops.h"

enum { CACHE_LINE_BYTES = 64, SPAN_LINES = 4, SPAN_BYTES = SPAN_LINES * CACHE_LINE_BYTES, MOST_SPANS = 768 };

// Only `count` needs to be initialised.
typedef struct {
    int64_t count;
    const char *spans[MOST_SPANS];
} Prefetch;

// What does not fit is left out.
static inline void prefetch_add(Prefetch *list, Matrix m) {
    int64_t element = dtype_bytes(m.type), bytes = m.cols * element, across = divide_up(bytes, SPAN_BYTES);
    const char **span = list->spans + list->count, **full = list->spans + MOST_SPANS;
    for (int64_t row = 0; row < m.rows && full - span >= across; row++) {
        const char *data = (const char *)m.data + row * m.stride * element;
#pragma GCC unroll 4
        for (int64_t i = 0; i < across; i++)
            *span++ = data + i * SPAN_BYTES;
    }
    list->count = span - list->spans;
}

// Adds one of `shares` equal sets of rows.
static inline void prefetch_add_share(Prefetch *list, Matrix m, int64_t share, int64_t shares) {
    int64_t first = m.rows * share / shares, end = m.rows * (share + 1) / shares;
    if (first < end)
        prefetch_add(list, matrix_part(m, first, end - first, 0, m.cols));
}

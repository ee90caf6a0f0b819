// The shape of an attention call, as its forward and backward passes both see it.
#pragma once

#include "kernels/cpu/backend.h"

typedef struct {
    AttentionParams params;
    int64_t count; // of all samples
    int64_t tokens, size;
} Heads;

static inline Heads heads_of(const OpCall *call) {
    AttentionParams p = call->params.attention;
    return (Heads){p, p.batch * p.heads, call->in[0].rows / p.batch, call->in[0].cols / p.heads};
}

// Some tokens of head number sample * heads + head.
static inline Matrix head_part(const Heads *h, const Matrix *m, int64_t head, int64_t first, int64_t count) {
    Matrix part = matrix_part(m, first * h->params.batch + head / h->params.heads, count,
                              head % h->params.heads * h->size, h->size);
    part.stride *= h->params.batch;
    return part;
}

// Roughly what `products` products of every query with every key cost.
static inline double heads_cycles(const Heads *h, int products) {
    return (double)(h->count * h->tokens) * (double)h->tokens * (1 + (double)(products * h->size) / 16);
}

// The shape of an attention call, as its forward and backward passes both see it.
#pragma once

#include "kernels/cpu/backend.h"

typedef struct {
    AttentionParams params;
    int64_t count; // of all samples
    int64_t tokens, size;
    int64_t group; // how many share each head of k and v
} Heads;

static inline Heads heads_of(const OpCall *call) {
    AttentionParams p = call->params.attention;
    return (Heads){p, p.batch * p.heads, call->in[0].rows / p.batch, call->in[0].cols / p.heads,
                   attention_group_size(call)};
}

// Some tokens of head number sample * heads + head. Of k or v, they are of the head that this one reads.
static inline Matrix head_part(const Heads *h, const Matrix *m, int64_t head, int64_t first, int64_t count) {
    int64_t within = head % h->params.heads / (m->cols < h->params.heads * h->size ? h->group : 1);
    Matrix part =
        matrix_part(*m, first * h->params.batch + head / h->params.heads, count, within * h->size, h->size);
    part.stride *= h->params.batch;
    return part;
}

// How many keys the head's sample sees. `key_counts` may be absent.
static inline int64_t head_key_count(const Heads *h, const Matrix *key_counts, int64_t head) {
    return key_counts->rows ? ((const int32_t *)key_counts->data)[head / h->params.heads * key_counts->stride]
                            : h->tokens;
}

// Roughly what `products` products of every query with every key cost.
static inline double heads_cycles(const Heads *h, int products) {
    return (double)(h->count * h->tokens) * (double)h->tokens * (1 + (double)(products * h->size) / 16);
}

static inline const Multiplier *heads_multiplier(const Cpu *cpu, const OpCall *call) {
    const Matrix *in = call->in;
    return cpu_multiplier(cpu, in[0].type,
                          heads_of(call).size % 2 == 0 && multiplier_takes_rows(&in[1]) &&
                              multiplier_takes_rows(&in[2]));
}

// Scores as a Product's left operand. fp32 is used in place, and bf16 is rounded into `spare`.
static inline const float *stage_scores(const Multiplier *m, const Matrix *scores, float *spare) {
    return m->type == DTYPE_F32 ? scores->data : multiplier_stage(m, spare, scores->stride, scores).data;
}

#include "kernels/cuda/portable_attention.h"

#include "base/memory.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/workspace.h"

// Where a walk over the chunks has got to. A chunk has some key heads, and the same member of each one's
// group of query heads, so that every operand's heads are evenly spaced.
typedef struct {
    Gpu *gpu;
    const OpCall *call;
    AttentionLayout layout;
    bool warming; // tries the products, and launches nothing else
    Matrix k, v;  // of the sample: [keys, all key heads * head_size]
    int64_t group;
    int64_t sample, first_key_head, heads, member, first_query, queries;
} Walk;

// One matrix for each head of the chunk.
typedef struct {
    Matrix first;
    int64_t step;
} Stack;

static Matrix sample_of(const Walk *w, Matrix m) {
    Matrix sample = matrix_part(m, w->sample, w->layout.tokens, 0, m.cols);
    sample.stride *= w->call->params.attention.batch;
    return sample;
}

static Matrix key_heads_of(const Walk *w, Matrix sample) {
    int64_t size = w->layout.head_size;
    return matrix_part(sample, 0, sample.rows, w->first_key_head * size, w->heads * size);
}

static int64_t first_query_head(const Walk *w) {
    return w->first_key_head * w->group + w->member;
}

// From the chunk's first to its last.
static int64_t spanned_query_heads(const Walk *w) {
    return (w->heads - 1) * w->group + 1;
}

static Matrix queries_of(const Walk *w, Matrix m) {
    int64_t size = w->layout.head_size;
    return matrix_part(sample_of(w, m), w->first_query, w->queries, first_query_head(w) * size,
                       spanned_query_heads(w) * size);
}

static Matrix scores_at(const Walk *w, int64_t offset, DType type) {
    return workspace_matrix(w->call, offset, type, w->heads * w->queries, w->layout.keys);
}

static Matrix sum_at(const Walk *w, int64_t offset) {
    return workspace_matrix(w->call, offset, DTYPE_F32, w->layout.keys, w->heads * w->layout.head_size);
}

static Stack side_by_side(const Walk *w, Matrix m, int64_t head_step) {
    return (Stack){matrix_part(m, 0, m.rows, 0, w->layout.head_size), head_step * w->layout.head_size};
}

static Stack stacked(const Walk *w, Matrix m) {
    return (Stack){matrix_part(m, 0, w->queries, 0, m.cols), w->queries * m.stride};
}

static bool multiply(const Walk *w, Stack out, Stack a, Stack b, GemmParams params, Error *error) {
    params.alpha = 1;
    Product product = {.a = a.first,
                       .b = b.first,
                       .out = out.first,
                       .params = params,
                       .count = w->heads,
                       .a_step = a.step,
                       .b_step = b.step,
                       .out_step = out.step};
    return (w->warming ? blas_warm_up : blas_multiply)(w->gpu, &product, error);
}

// scores = by_query by_key^T
static bool score_pairs(const Walk *w, Matrix scores, Matrix by_query, Matrix by_key, Error *error) {
    return multiply(w, stacked(w, scores), side_by_side(w, by_query, w->group),
                    side_by_side(w, key_heads_of(w, by_key), 1), (GemmParams){.transpose_b = true}, error);
}

// by_query = weights by_key
static bool sum_over_keys(const Walk *w, Matrix by_query, Matrix weights, Matrix by_key, Error *error) {
    return multiply(w, side_by_side(w, by_query, w->group), stacked(w, weights),
                    side_by_side(w, key_heads_of(w, by_key), 1), (GemmParams){0}, error);
}

// by_key += weights^T by_query
static bool sum_over_queries(const Walk *w, Matrix by_key, Matrix weights, Matrix by_query, Error *error) {
    return multiply(w, side_by_side(w, by_key, 1), stacked(w, weights), side_by_side(w, by_query, w->group),
                    (GemmParams){.transpose_a = true, .accumulate = w->member > 0 || w->first_query > 0},
                    error);
}

static SoftmaxChunk softmax_chunk(const Walk *w, Matrix log_sum_exp) {
    const AttentionParams *params = &w->call->params.attention;
    Matrix key_counts = attention_key_counts(w->call);
    SoftmaxChunk chunk = {
        .queries = w->queries,
        .tokens = w->layout.tokens,
        .first_query = w->first_query,
        .head_size = w->layout.head_size,
        .head_step = w->group,
        .scale = params->scale,
        .causal = params->causal,
        .scores = scores_at(w, w->layout.scores, DTYPE_F32),
        .probabilities = scores_at(w, w->layout.probabilities, w->k.type),
    };
    if (key_counts.rows)
        chunk.key_count = matrix_part(key_counts, w->sample, 1, 0, 1);
    if (log_sum_exp.rows)
        chunk.log_sum_exp = matrix_part(log_sum_exp, w->sample * params->heads + first_query_head(w),
                                        spanned_query_heads(w), w->first_query, w->queries);
    return chunk;
}

static bool forward_chunk(const Walk *w, Error *error) {
    const Matrix *in = w->call->in, *out = w->call->out;
    SoftmaxChunk chunk = softmax_chunk(w, out[OUT_LOG_SUM_EXP]);
    if (in[IN_BIAS].rows)
        chunk.bias =
            matrix_part(in[IN_BIAS], 0, in[IN_BIAS].rows, first_query_head(w), spanned_query_heads(w));
    return score_pairs(w, chunk.scores, queries_of(w, in[IN_Q]), w->k, error) &&
           (w->warming || gpu_softmax(w->gpu, &chunk, error)) &&
           sum_over_keys(w, queries_of(w, out[OUT_OUT]), chunk.probabilities, w->v, error);
}

static bool backward_chunk(const Walk *w, Error *error) {
    const Matrix *in = w->call->in;
    Matrix q = queries_of(w, in[IN_Q]);
    SoftmaxChunk chunk = softmax_chunk(w, in[IN_LOG_SUM_EXP]);
    chunk.d_probabilities = scores_at(w, w->layout.d_probabilities, DTYPE_F32);
    chunk.d_scores = scores_at(w, w->layout.d_scores, q.type);
    chunk.out = queries_of(w, in[IN_OUT]);
    chunk.d_out = queries_of(w, in[IN_D_OUT]);
    return score_pairs(w, chunk.scores, q, w->k, error) &&
           score_pairs(w, chunk.d_probabilities, chunk.d_out, w->v, error) &&
           (w->warming || gpu_softmax_backward(w->gpu, &chunk, error)) &&
           sum_over_keys(w, queries_of(w, w->call->out[OUT_DQ]), chunk.d_scores, w->k, error) &&
           sum_over_queries(w, sum_at(w, w->layout.dk_sum), chunk.d_scores, q, error) &&
           sum_over_queries(w, sum_at(w, w->layout.dv_sum), chunk.probabilities, chunk.d_out, error);
}

static bool store_sum(const Walk *w, Matrix gradient, int64_t offset, Error *error) {
    Matrix sum = sum_at(w, offset);
    sum.rows = w->layout.tokens;
    return w->warming || gpu_copy(w->gpu, key_heads_of(w, sample_of(w, gradient)), sum, error);
}

static bool walk_queries(Walk *w, Error *error) {
    bool backward = w->call->kind == OP_ATTENTION_BACKWARD;
    for (w->member = 0; w->member < w->group; w->member++) {
        for (w->first_query = 0; w->first_query < w->layout.tokens; w->first_query += w->queries) {
            w->queries = min_i64(w->layout.queries, w->layout.tokens - w->first_query);
            if (!(backward ? backward_chunk : forward_chunk)(w, error))
                return false;
        }
    }
    return !backward || (store_sum(w, w->call->out[OUT_DK], w->layout.dk_sum, error) &&
                         store_sum(w, w->call->out[OUT_DV], w->layout.dv_sum, error));
}

// cuBLAS's fast kernels need the length of a score row, and not just its stride, to be a multiple of 16
// bytes. Otherwise k and v are copied, and gain rows of zeros.
static bool pad_keys(const Walk *w, Matrix m, int64_t offset, Matrix *padded, Error *error) {
    int64_t tokens = w->layout.tokens, keys = w->layout.keys;
    Matrix sample = sample_of(w, m);
    *padded = keys == tokens ? sample : workspace_matrix(w->call, offset, m.type, keys, m.cols);
    return keys == tokens || w->warming ||
           (gpu_copy(w->gpu, matrix_part(*padded, 0, tokens, 0, m.cols), sample, error) &&
            gpu_clear(w->gpu, matrix_part(*padded, tokens, keys - tokens, 0, m.cols), error));
}

bool portable_attention(Gpu *gpu, const OpCall *call, bool warming, Error *error) {
    const AttentionParams *params = &call->params.attention;
    Walk w = {.gpu = gpu,
              .call = call,
              .layout = attention_layout(&gpu->device.info, call),
              .warming = warming,
              .group = attention_group_size(call)};
    int64_t key_heads = params->heads / w.group;
    for (w.sample = 0; w.sample < params->batch; w.sample++) {
        if (!pad_keys(&w, call->in[IN_K], w.layout.padded_k, &w.k, error) ||
            !pad_keys(&w, call->in[IN_V], w.layout.padded_v, &w.v, error))
            return false;
        for (w.first_key_head = 0; w.first_key_head < key_heads; w.first_key_head += w.heads) {
            w.heads = min_i64(w.layout.heads, key_heads - w.first_key_head);
            if (!walk_queries(&w, error))
                return false;
        }
    }
    return true;
}

// cuDNN finds its engines by matching these operations, and compiles a wrong formula as readily as a right
// one. Its single operation for the forward pass came with 9.13, and that for the backward pass plans in no
// version up to 9.19.
#include "kernels/cuda/dnn_formulas.h"

#include "kernels/cuda/dnn_versions.h"
#include "kernels/cuda/totals.h"
#include "kernels/cuda/workspace.h"

#include <float.h>
#include <math.h>

// The slots. The call's inputs come first, in their order.
enum {
    SLOT_OUTPUTS = OP_MAX_INPUTS,
    SLOT_SCALE = SLOT_OUTPUTS + OUT_DV + 1,
    SLOT_ONE,
    SLOT_MASKED_SCORE,
    SLOT_QUERY_COUNTS,
    SLOT_KEY_COUNTS,
    SLOT_ROW_SUMS,
    SLOT_DQ_SUM,
    SLOT_COUNT
};

typedef struct {
    DnnGraph *g;
    const OpCall *call;
    DType type;
    DnnShape by_query, by_pair, by_element; // dense, of one number for each query, score and element of q
    DnnTensor scale;
    DnnTensor query_counts, key_counts, masked_score; // NULL without a padding mask
    bool masks_twice;                                 // in the backward pass
} Formula;

enum { QUERY_AXIS = 2, KEY_AXIS = 3 };

// [sample, head, token, element]
static DnnShape heads_shape(const Formula *f, const Matrix *m) {
    const int64_t *sizes = f->by_element.sizes;
    // One sample may have any stride, so it takes the most usual.
    int64_t sample_stride = sizes[0] == 1 ? m->rows * m->stride : m->stride;
    return (DnnShape){{sizes[0], m->cols / sizes[3], sizes[2], sizes[3]},
                      {sample_stride, sizes[3], f->call->params.attention.batch * m->stride, 1}};
}

static DnnTensor input(const Formula *f, int index) {
    return dnn_operand(f->g, index, heads_shape(f, &f->call->in[index]), f->type);
}

static DnnTensor transposed_input(const Formula *f, int index) {
    return dnn_operand(f->g, index, dnn_transposed(heads_shape(f, &f->call->in[index])), f->type);
}

static DnnTensor output(const Formula *f, int index) {
    return dnn_operand(f->g, SLOT_OUTPUTS + index, heads_shape(f, &f->call->out[index]), f->type);
}

static DnnTensor fp32(const Formula *f, DnnShape shape) {
    return dnn_intermediate(f->g, shape, DTYPE_F32);
}

static DnnTensor on_scores(const Formula *f, cudnnPointwiseMode_t mode, DnnTensor x, DnnTensor y) {
    return dnn_pointwise(f->g, mode, x, y, fp32(f, f->by_pair));
}

// by_query by_key^T
static DnnTensor dot_pairs(const Formula *f, DnnTensor by_query, DnnTensor by_key_transposed) {
    DnnLengths lengths = {.m = f->query_counts, .n = f->key_counts};
    return dnn_matmul(f->g, by_query, by_key_transposed, lengths, fp32(f, f->by_pair));
}

// out = weights by_key
static void sum_over_keys(const Formula *f, DnnTensor out, DnnTensor weights, DnnTensor by_key) {
    dnn_matmul(f->g, weights, by_key, (DnnLengths){.m = f->query_counts, .k = f->key_counts}, out);
}

// cuDNN's padding mask, which always has a count of queries too.
static DnnTensor masked(const Formula *f, DnnTensor scores) {
    if (!f->key_counts)
        return scores;
    DnnGraph *g = f->g;
    DnnTensor query = dnn_index(g, scores, f->by_pair, QUERY_AXIS);
    DnnTensor key = dnn_index(g, scores, f->by_pair, KEY_AXIS);
    DnnTensor is_query = dnn_condition(g, CUDNN_POINTWISE_CMP_LT, query, f->query_counts, f->by_pair);
    DnnTensor is_key = dnn_condition(g, CUDNN_POINTWISE_CMP_LT, key, f->key_counts, f->by_pair);
    DnnTensor visible = dnn_condition(g, CUDNN_POINTWISE_LOGICAL_AND, is_query, is_key, f->by_pair);
    return dnn_select(g, visible, scores, f->masked_score, fp32(f, f->by_pair));
}

static DnnTensor scaled_scores(const Formula *f, DnnTensor q, DnnTensor k_transposed) {
    return on_scores(f, CUDNN_POINTWISE_MUL, dot_pairs(f, q, k_transposed), f->scale);
}

static void write_forward(const Formula *f) {
    DnnGraph *g = f->g;
    DnnTensor q = input(f, IN_Q), k_transposed = transposed_input(f, IN_K), v = input(f, IN_V);
    DnnTensor log_sum_exp = f->call->out[OUT_LOG_SUM_EXP].rows
                                ? dnn_operand(g, SLOT_OUTPUTS + OUT_LOG_SUM_EXP, f->by_query, DTYPE_F32)
                                : fp32(f, f->by_query);
    DnnTensor scores = masked(f, scaled_scores(f, q, k_transposed));
    DnnTensor largest = dnn_reduce(g, CUDNN_REDUCE_TENSOR_MAX, scores, fp32(f, f->by_query));
    DnnTensor weights =
        on_scores(f, CUDNN_POINTWISE_EXP, on_scores(f, CUDNN_POINTWISE_SUB, scores, largest), NULL);
    DnnTensor total = dnn_reduce(g, CUDNN_REDUCE_TENSOR_ADD, weights, fp32(f, f->by_query));
    DnnTensor log_total = dnn_pointwise(g, CUDNN_POINTWISE_LOG, total, NULL, fp32(f, f->by_query));
    dnn_pointwise(g, CUDNN_POINTWISE_ADD, largest, log_total, log_sum_exp);
    DnnTensor probabilities = dnn_intermediate(g, f->by_pair, f->type);
    dnn_pointwise(g, CUDNN_POINTWISE_DIV, weights, total, probabilities);
    sum_over_keys(f, output(f, OUT_OUT), probabilities, v);
}

// out = weights^T by_query, summed over the query heads that share a key head
static void sum_over_queries(const Formula *f, int out, DnnTensor weights, DnnTensor by_query) {
    DnnTensor turned = dnn_view(f->g, weights, dnn_intermediate(f->g, dnn_transposed(f->by_pair), f->type));
    DnnLengths lengths = {.m = f->key_counts, .k = f->query_counts};
    bool grouped = attention_group_size(f->call) > 1;
    DnnTensor by_query_head = grouped ? dnn_intermediate(f->g, f->by_element, f->type) : output(f, out);
    dnn_matmul(f->g, turned, by_query, lengths, by_query_head);
    if (grouped)
        dnn_reduce(f->g, CUDNN_REDUCE_TENSOR_ADD, by_query_head, output(f, out));
}

static void write_backward(const Formula *f) {
    DnnGraph *g = f->g;
    DnnTensor q = input(f, IN_Q), k_transposed = transposed_input(f, IN_K);
    DnnTensor v_transposed = transposed_input(f, IN_V), out = input(f, IN_OUT), d_out = input(f, IN_D_OUT);
    DnnTensor log_sum_exp = dnn_operand(g, IN_LOG_SUM_EXP, f->by_query, DTYPE_F32);
    DnnTensor row_sums = dnn_operand(g, SLOT_ROW_SUMS, f->by_query, DTYPE_F32);
    DnnTensor dq_sum = dnn_operand(g, SLOT_DQ_SUM, f->by_element, DTYPE_F32);

    DnnTensor terms = dnn_pointwise(g, CUDNN_POINTWISE_MUL, d_out, out, fp32(f, f->by_element));
    DnnTensor sums = dnn_reduce(g, CUDNN_REDUCE_TENSOR_ADD, terms, fp32(f, f->by_query));
    dnn_pointwise(g, CUDNN_POINTWISE_MUL, sums, dnn_scalar(g, SLOT_ONE), row_sums); // where dropout would go

    DnnTensor scores = scaled_scores(f, q, k_transposed);
    scores = on_scores(f, CUDNN_POINTWISE_SUB, f->masks_twice ? masked(f, scores) : scores, log_sum_exp);
    DnnTensor probabilities = on_scores(f, CUDNN_POINTWISE_EXP, masked(f, scores), NULL);
    sum_over_queries(f, OUT_DV, probabilities, d_out);

    DnnTensor gradient = dot_pairs(f, d_out, v_transposed);
    gradient = on_scores(f, CUDNN_POINTWISE_SUB, gradient, row_sums);
    gradient = on_scores(f, CUDNN_POINTWISE_MUL, gradient, probabilities);
    gradient = on_scores(f, CUDNN_POINTWISE_MUL, gradient, f->scale);
    sum_over_queries(f, OUT_DK, gradient, q);

    DnnTensor k = dnn_view(g, k_transposed, fp32(f, heads_shape(f, &f->call->in[IN_K])));
    sum_over_keys(f, dq_sum, gradient, k);
    dnn_pointwise(g, CUDNN_POINTWISE_IDENTITY, dq_sum, NULL, output(f, OUT_DQ));
}

DnnGraph *dnn_attention_graph(const DnnLibrary *library, const DeviceInfo *info, const OpCall *call) {
    const Matrix *q = &call->in[IN_Q];
    FusedAttentionLayout layout = fused_attention_layout(info, call);
    int64_t heads = call->params.attention.heads, tokens = attention_tokens(call);
    Formula f = {.g = dnn_graph_new(library),
                 .call = call,
                 .type = q->type,
                 .by_query = dnn_dense(layout.samples, heads, tokens, 1),
                 .by_pair = dnn_dense(layout.samples, heads, tokens, tokens),
                 .by_element = dnn_dense(layout.samples, heads, tokens, q->cols / heads)};
    f.scale = dnn_scalar(f.g, SLOT_SCALE);
    if (attention_key_counts(call).rows) {
        DnnShape by_sample = dnn_dense(layout.samples, 1, 1, 1);
        f.query_counts = dnn_operand(f.g, SLOT_QUERY_COUNTS, by_sample, DTYPE_I32);
        f.key_counts = dnn_operand(f.g, SLOT_KEY_COUNTS, by_sample, DTYPE_I32);
        f.masked_score = dnn_scalar(f.g, SLOT_MASKED_SCORE);
        f.masks_twice = dnn_needs_finite_masks(library->cudnnGetVersion());
    }
    (call->kind == OP_ATTENTION ? write_forward : write_backward)(&f);
    if (dnn_graph_plan(f.g, cuda_workspace_bytes(info, call) - layout.library))
        return f.g;
    dnn_graph_free(f.g);
    return NULL;
}

bool dnn_attention_graph_run(const DnnLibrary *library, DnnGraph *g, const DeviceInfo *info,
                             const OpCall *call) {
    FusedAttentionLayout layout = fused_attention_layout(info, call);
    char *workspace = call->workspace;
    _Alignas(16) float scale = call->params.attention.scale, one = 1;
    _Alignas(16) float masked_score =
        dnn_needs_finite_masks(library->cudnnGetVersion()) ? -FLT_MAX : -INFINITY;
    void *addresses[SLOT_COUNT] = {[SLOT_SCALE] = &scale,
                                   [SLOT_ONE] = &one,
                                   [SLOT_MASKED_SCORE] = &masked_score,
                                   [SLOT_QUERY_COUNTS] = workspace + layout.query_counts,
                                   [SLOT_KEY_COUNTS] = workspace + layout.key_counts,
                                   [SLOT_ROW_SUMS] = workspace + layout.row_sums,
                                   [SLOT_DQ_SUM] = workspace + layout.dq_sum};
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        addresses[i] = call->in[i].data;
    for (int i = 0; i <= OUT_DV; i++)
        addresses[SLOT_OUTPUTS + i] = call->out[i].data;
    return dnn_graph_run(g, addresses, workspace + layout.library);
}

#include "engine/graph/layers.h"

#include "engine/graph/graph_internal.h"

#include <assert.h>
#include <string.h>

// Adds the op, with `into` or a new tensor as its first output.
static Tensor emit(Graph *g, Op op, Tensor into, DType type, int64_t rows, int64_t cols) {
    assert(!into.buffer || (into.rows == rows && into.cols == cols));
    op.out[0] = into.buffer ? into : graph_tensor(g, type, rows, cols);
    graph_add_op(g, &op);
    return op.out[0];
}

Tensor graph_layer_vector(Graph *g, const char *name, const char *suffix, DType type, int64_t length) {
    return graph_joined_weight(g, &(Segment){name, length}, 1, suffix, LAYOUT_VECTOR, type, 1);
}

static bool is_per_sample(const Graph *g, Tensor t, Tensor x) {
    return !t.buffer || (tensor_type(g, t) == DTYPE_F32 && t.cols == x.cols && x.rows % t.rows == 0);
}

Tensor graph_gemm(Graph *g, Tensor a, Tensor b, Tensor bias, GemmParams params, Tensor into) {
    assert((params.transpose_a ? a.rows : a.cols) == (params.transpose_b ? b.cols : b.rows));
    assert(tensor_type(g, a) == tensor_type(g, b));
    assert(into.buffer || !params.accumulate);
    return emit(g, (Op){OP_GEMM, {.gemm = params}, .in = {a, b, bias}}, into, g->type,
                params.transpose_a ? a.cols : a.rows, params.transpose_b ? b.rows : b.cols);
}

Tensor graph_kronecker(Graph *g, Tensor x, Tensor w, KroneckerParams params, Tensor into) {
    int64_t inputs = params.backward ? w.rows : w.cols, outputs = params.backward ? w.cols : w.rows;
    assert(x.cols % inputs == 0 && tensor_type(g, x) == tensor_type(g, w));
    assert(into.buffer || !params.accumulate);
    return emit(g, (Op){OP_KRONECKER, {.kronecker = params}, .in = {x, w}}, into, g->type, x.rows,
                x.cols / inputs * outputs);
}

static bool is_quantized(const Graph *g, Tensor weight) {
    return tensor_type(g, weight) == DTYPE_U8;
}

// x weight^T + bias, without its output.
static Op base_product(Graph *g, Tensor x, Tensor weight, Tensor bias, bool accumulate) {
    if (!is_quantized(g, weight)) {
        assert(x.cols == weight.cols && tensor_type(g, x) == tensor_type(g, weight));
        return (Op){OP_GEMM,
                    {.gemm = {.transpose_b = true, .accumulate = accumulate, .alpha = 1}},
                    .in = {x, weight, bias}};
    }
    const Weight *w = &g->store->weights[g->buffers[weight.buffer].weight];
    assert(x.cols == w->in_features);
    Op op = {OP_QUANTIZED_GEMM,
             {.quantized = {w->format, .accumulate = accumulate, .in_fp8 = w->in_fp8}},
             .in = {x, weight, bias}};
    if (w->format == QUANT_ROTATED) {
        op.kind = OP_INT8_GEMM;
        op.in[3] = graph_weight_form(g, weight, FORM_COLUMN_SCALES);
    }
    return op;
}

Tensor graph_times_weight(Graph *g, Tensor x, Tensor weight, Tensor bias, Tensor into) {
    return emit(g, base_product(g, x, weight, bias, false), into, g->type, x.rows, weight.rows);
}

Tensor graph_same_row_norms(Graph *g, Tensor weight) {
    return is_quantized(g, weight)
               ? tensor_rows(graph_weight_form(g, weight, FORM_ROW_NORMS), weight.row, weight.rows)
               : weight;
}

Tensor graph_linear(Graph *g, Tensor x, const char *name, int64_t outputs, Tensor into) {
    return graph_joined_linear(g, x, &(Segment){name, outputs}, 1, true, into);
}

Tensor graph_projection(Graph *g, Tensor x, const char *name, int64_t outputs, Tensor into) {
    return graph_joined_linear(g, x, &(Segment){name, outputs}, 1, false, into);
}

Tensor graph_wide_projection(Graph *g, Tensor x, const char *name, int64_t outputs) {
    return graph_projection(g, x, name, outputs, graph_tensor(g, graph_wide_type(g), x.rows, outputs));
}

Tensor graph_joined_linear(Graph *g, Tensor x, const Segment *segments, int count, bool has_bias,
                           Tensor into) {
    Tensor weight = graph_linear_weight(g, segments, count, x.cols);
    Linear linear = {segments, count,
                     has_bias, x,
                     weight,   .y = into.buffer ? into : graph_tensor(g, g->type, x.rows, weight.rows)};
    if (g->linear_hook)
        g->linear_hook(g->adapter, g, &linear);
    else
        graph_base_linear(g, &linear);
    return linear.y;
}

// Autodiff finds a term's OP_LORA_DOWN just before its product.
static void base_linear(Graph *g, const Linear *linear, Tensor bias, bool accumulate) {
    const Lora *lora = &linear->lora;
    Op product = base_product(g, linear->x, linear->weight, bias, accumulate);
    if (lora->params.count) {
        Op down = {OP_LORA_DOWN, {.lora = lora->params}, .in = {linear->x, lora->a, lora->keys}};
        product.params.lora = lora->params;
        product.in[IN_TERM_LEFT] = emit(g, down, NO_TENSOR, g->type, linear->x.rows, lora->a.rows);
        memcpy(&product.in[IN_TERM_RIGHT], lora->b, sizeof lora->b);
    }
    emit(g, product, linear->y, g->type, linear->x.rows, linear->weight.rows);
}

void graph_base_linear(Graph *g, const Linear *linear) {
    base_linear(g, linear, graph_linear_bias(g, linear, tensor_type(g, linear->y)), false);
}

void graph_accumulate_base_linear(Graph *g, const Linear *linear, int first_op) {
    int next_op = g->node_count;
    Tensor bias = graph_linear_bias(g, linear, tensor_type(g, linear->y));
    // A trained bias may have got a cast in between, whose gradient has to follow the product's.
    bool has_cast = g->node_count > next_op;
    base_linear(g, linear, bias, true);
    if (!has_cast)
        g->nodes[g->node_count - 1].adapter_op_count = g->node_count - 1 - first_op;
}

Tensor graph_linear_bias(Graph *g, const Linear *linear, DType type) {
    return linear->has_bias
               ? graph_joined_weight(g, linear->segments, linear->count, ".bias", LAYOUT_VECTOR, type, 1)
               : NO_TENSOR;
}

Tensor graph_gated_add(Graph *g, Tensor x, Tensor y, Tensor gate, Tensor into) {
    assert((!x.buffer || (x.rows == y.rows && x.cols == y.cols)) && is_per_sample(g, gate, y));
    return emit(g, (Op){OP_GATED_ADD, .in = {x, y, gate}}, into, x.buffer ? tensor_type(g, x) : g->type,
                y.rows, y.cols);
}

Tensor graph_add(Graph *g, Tensor x, Tensor y) {
    return graph_gated_add(g, x, y, NO_TENSOR, NO_TENSOR);
}

Tensor graph_copy(Graph *g, Tensor x, Tensor into) {
    return graph_gated_add(g, NO_TENSOR, x, NO_TENSOR, into);
}

Tensor graph_scale_and_shift(Graph *g, Tensor x, Tensor scale, Tensor shift, Tensor into) {
    assert(is_per_sample(g, scale, x) && is_per_sample(g, shift, x));
    return emit(g, (Op){OP_GATED_ADD, .in = {NO_TENSOR, x, scale, shift}}, into, g->type, x.rows, x.cols);
}

Tensor graph_activation(Graph *g, Activation f, Tensor x, Tensor factor, Tensor into) {
    assert(!factor.buffer || (factor.rows == x.rows && factor.cols == x.cols));
    return emit(g, (Op){OP_ACTIVATION, {.activation.function = f}, .in = {x, factor}}, into, g->type, x.rows,
                x.cols);
}

Tensor graph_swiglu(Graph *g, Tensor gate_and_up, int halvings, Tensor into) {
    assert(gate_and_up.cols % 2 == 0 && halvings >= 0 && halvings <= 30);
    int64_t width = gate_and_up.cols / 2;
    Tensor gate = tensor_cols(gate_and_up, 0, width), up = tensor_cols(gate_and_up, width, width);
    return emit(g, (Op){OP_ACTIVATION, {.activation = {ACTIVATION_SILU, halvings}}, .in = {gate, up}}, into,
                g->type, gate.rows, width);
}

Tensor graph_norm(Graph *g, Tensor x, Tensor scale, Tensor shift, NormParams params, Tensor into) {
    assert(is_per_sample(g, scale, x) && is_per_sample(g, shift, x));
    return emit(g, (Op){OP_NORM, {.norm = params}, .in = {x, scale, shift}}, into, g->type, x.rows, x.cols);
}

Tensor graph_modulated_norm(Graph *g, Tensor x, Tensor shift, Tensor scale, float epsilon, Tensor into) {
    NormParams params = {.subtract_mean = true, .epsilon = epsilon, .scale_offset = 1};
    return graph_norm(g, x, scale, shift, params, into);
}

Tensor graph_scaled_rms_norm(Graph *g, Tensor x, Tensor scale, float epsilon, Tensor into) {
    return graph_norm(g, x, scale, NO_TENSOR, (NormParams){.epsilon = epsilon}, into);
}

Tensor graph_layer_norm(Graph *g, Tensor x, const char *name, float epsilon) {
    Tensor weight = graph_layer_vector(g, name, ".weight", DTYPE_F32, x.cols);
    Tensor bias = graph_layer_vector(g, name, ".bias", DTYPE_F32, x.cols);
    return graph_norm(g, x, weight, bias, (NormParams){.subtract_mean = true, .epsilon = epsilon}, NO_TENSOR);
}

Tensor graph_rms_norm(Graph *g, Tensor x, const char *name, float epsilon) {
    Tensor weight = graph_layer_vector(g, name, ".weight", DTYPE_F32, x.cols);
    return graph_scaled_rms_norm(g, x, weight, epsilon, NO_TENSOR);
}

Tensor graph_zero_centred_rms_norm(Graph *g, Tensor x, const char *name, float epsilon) {
    Tensor weight = graph_layer_vector(g, name, ".weight", DTYPE_F32, x.cols);
    return graph_norm(g, x, weight, NO_TENSOR, (NormParams){.epsilon = epsilon, .scale_offset = 1},
                      NO_TENSOR);
}

Tensor graph_grouped_qk_rope(Graph *g, Tensor qk, const char *q_name, const char *k_name, Tensor angles,
                             RopeParams params, Tensor into) {
    int64_t size = params.head_size;
    Tensor q_weight = q_name ? graph_layer_vector(g, q_name, ".weight", DTYPE_F32, size) : NO_TENSOR;
    Tensor k_weight = k_name ? graph_layer_vector(g, k_name, ".weight", DTYPE_F32, size) : NO_TENSOR;
    return graph_weighted_qk_rope(g, qk, q_weight, k_weight, angles, params, into);
}

Tensor graph_weighted_qk_rope(Graph *g, Tensor qk, Tensor q_weight, Tensor k_weight, Tensor angles,
                              RopeParams params, Tensor into) {
    int64_t size = params.head_size;
    assert(size % 2 == 0 && qk.cols % size == 0 && params.query_heads * size < qk.cols);
    assert(!q_weight.buffer == !k_weight.buffer);
    assert(!angles.buffer || (qk.rows % angles.rows == 0 && angles.cols == size));
    params.batch = angles.buffer ? qk.rows / angles.rows : 1;
    return emit(g, (Op){OP_QK_ROPE, {.rope = params}, .in = {qk, q_weight, k_weight, angles}}, into, g->type,
                qk.rows, qk.cols);
}

Tensor graph_qk_rope(Graph *g, Tensor qk, const char *q_name, const char *k_name, int64_t head_size,
                     Tensor angles, float epsilon, Tensor into) {
    assert(qk.cols % (2 * head_size) == 0);
    RopeParams params = {.head_size = head_size, .query_heads = qk.cols / head_size / 2, .epsilon = epsilon};
    return graph_grouped_qk_rope(g, qk, q_name, k_name, angles, params, into);
}

Tensor graph_attention(Graph *g, Tensor q, Tensor k, Tensor v, AttentionMask mask, AttentionParams params,
                       Tensor into) {
    Tensor counts = mask.key_counts;
    assert(q.rows % params.batch == 0 && q.cols % params.heads == 0);
    assert(k.rows == q.rows && v.rows == q.rows && v.cols == k.cols);
    assert(q.cols % k.cols == 0 && k.cols % (q.cols / params.heads) == 0);
    assert(!counts.buffer ||
           (tensor_type(g, counts) == DTYPE_I32 && counts.rows == params.batch && counts.cols == 1));
    return emit(g, (Op){OP_ATTENTION, {.attention = params}, .in = {q, k, v, mask.bias, counts}}, into,
                g->type, q.rows, q.cols);
}

Tensor graph_gather(Graph *g, Tensor table, Tensor indices) {
    assert(tensor_type(g, indices) == DTYPE_I32 && indices.cols == 1);
    return emit(g, (Op){OP_GATHER, .in = {table, indices}}, NO_TENSOR, tensor_type(g, table), indices.rows,
                table.cols);
}

Tensor graph_squared_error(Graph *g, Tensor prediction, Tensor target, Tensor weight) {
    assert(target.rows == prediction.rows && target.cols == prediction.cols && weight.cols == 1);
    return emit(g, (Op){OP_SQUARED_ERROR, .in = {prediction, target, weight}}, NO_TENSOR, DTYPE_F32,
                prediction.rows, 1);
}

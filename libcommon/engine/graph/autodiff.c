// Reverse-mode automatic differentiation. Each op's gradient rule appends ordinary ops to the same graph.
#include "base/memory.h"
#include "engine/graph/gradient_map.h"
#include "engine/graph/graph_internal.h"
#include "engine/graph/layers.h"

#include <assert.h>

typedef struct {
    Graph *g;
    GradientMap *map;
    Tensor loss_scale;
    bool *requires_grad; // for each forward buffer: whether it depends on a parameter
    int node;            // the one that is being differentiated
} Backward;

static bool requires_grad(const Backward *b, Tensor t) {
    return b->requires_grad[t.buffer];
}

// Adds an op whose outputs contribute to the gradients of the `count` tensors in `inputs`. The op can only
// overwrite, so where a gradient exists already it writes a temporary, which is then added.
static void contribute(Backward *b, Op op, const Tensor *inputs, int count) {
    bool adds[OP_MAX_OUTPUTS];
    for (int i = 0; i < count; i++) {
        // Looking an existing gradient up may gather its buffer's slices, so that waits until the op has
        // written its own.
        adds[i] = gradient_exists(b->map, inputs[i]);
        op.out[i] = adds[i] ? graph_tensor(b->g, tensor_type(b->g, inputs[i]), inputs[i].rows, inputs[i].cols)
                            : gradient_target(b->map, inputs[i], &adds[i]);
    }
    graph_add_op(b->g, &op);
    for (int i = 0; i < count; i++)
        if (adds[i])
            gradient_add(b->map, inputs[i], op.out[i], NO_TENSOR);
}

// Adds the matrix product of `left` and `right` to t's gradient. If the forward op read t transposed, it adds
// the transpose of that product.
static void contribute_product(Backward *b, Tensor t, bool transposed, Tensor left, Tensor right,
                               GemmParams params) {
    if (!requires_grad(b, t))
        return;
    Tensor at = gradient_target(b->map, t, &params.accumulate);
    GemmParams swapped = {!params.transpose_b, !params.transpose_a, params.accumulate, params.alpha};
    if (transposed)
        graph_gemm(b->g, right, left, NO_TENSOR, swapped, at);
    else
        graph_gemm(b->g, left, right, NO_TENSOR, params, at);
}

// Adds x * factor, summed over each sample's tokens, to the gradient of the per-sample operand t.
static void contribute_sum(Backward *b, Tensor t, Tensor x, Tensor factor) {
    if (!requires_grad(b, t))
        return;
    Op sum = {OP_COLUMN_SUM, .in = {x, factor}};
    sum.out[0] = gradient_target(b->map, t, &sum.params.accumulate);
    graph_add_op(b->g, &sum);
}

// Casts dy to the type of the product's inputs, since its output may be wider.
static Tensor cast_to_input_type(Graph *g, const Op *product, Tensor dy) {
    DType type = tensor_type(g, product->in[0]);
    return tensor_type(g, dy) == type ? dy : graph_copy(g, dy, graph_tensor(g, type, dy.rows, dy.cols));
}

// For a product with a low-rank term and the OP_LORA_DOWN before it: adds to the gradients of A and B. The
// term's part of x's gradient becomes the term of the backward product, which is returned; with dropout it is
// added here instead.
static Op lora_backward(Backward *b, const Op *op, Tensor dy, Op product) {
    Graph *g = b->g;
    const Op down = g->nodes[b->node - 1].op;
    assert(down.kind == OP_LORA_DOWN);
    Tensor x = down.in[0], a = down.in[1], keys = down.in[2];
    Tensor d_down = graph_tensor(g, g->type, x.rows, a.rows);
    bool always;
    Op up = {OP_LORA_UP_BACKWARD, down.params, .in = {dy, down.out[0]}, .out = {d_down}};
    for (int i = 0; i < down.params.lora.count; i++) {
        up.in[2 + i] = op->in[IN_TERM_RIGHT + i];
        up.out[1 + i] = gradient_target(b->map, up.in[2 + i], &always);
    }
    graph_add_op(g, &up);

    Op through = {OP_LORA_DOWN_BACKWARD, down.params, .in = {x, d_down, NO_TENSOR, keys},
                  .out = {gradient_target(b->map, a, &always)}};
    if (!keys.buffer) {
        product.params.lora =
            (LoraParams){{{.cols = (int32_t)x.cols, .rank = (int32_t)a.rows, .scale = 1}}, .count = 1};
        product.in[IN_TERM_LEFT] = d_down;
        product.in[IN_TERM_RIGHT] = a;
    } else if (requires_grad(b, x)) {
        through.in[2] = a;
        through.out[1] = gradient_target(b->map, x, &through.params.lora.accumulate);
    }
    graph_add_op(g, &through);
    return product;
}

// Adds `product`, which is dy W, to the gradient of the x of a linear layer's op.
static void contribute_base_product(Backward *b, const Op *op, Op product) {
    if (op->params.lora.count)
        product = lora_backward(b, op, cast_to_input_type(b->g, op, product.in[0]), product);
    if (!requires_grad(b, op->in[0]))
        return;
    product.out[0] = gradient_target(b->map, op->in[0], product_accumulates(product.kind, &product.params));
    graph_add_op(b->g, &product);
}

// dy is left as it is: with `accumulate`, the earlier op that wrote the same output needs it too.
static void gemm_rule(Backward *b, const Op *op, Tensor dy) {
    GemmParams p = op->params.gemm;
    contribute_sum(b, op->in[2], dy, NO_TENSOR);
    dy = cast_to_input_type(b->g, op, dy);
    if (op->params.lora.count)
        contribute_base_product(b, op, (Op){OP_GEMM, {.gemm.alpha = 1}, .in = {dy, op->in[1]}});
    else
        contribute_product(b, op->in[0], p.transpose_a, dy, op->in[1],
                           (GemmParams){.transpose_b = !p.transpose_b, .alpha = p.alpha});
    contribute_product(b, op->in[1], p.transpose_b, op->in[0], dy,
                       (GemmParams){.transpose_a = !p.transpose_a, .alpha = p.alpha});
}

// The weight in[1], the bias in[2] and the column scales in[3] are frozen. An int8 product quantizes dy
// itself, so it takes any type.
static void quantized_rule(Backward *b, const Op *op, Tensor dy) {
    Op product = {op->kind,
                  {.quantized = op->params.quantized},
                  .in = {op->kind == OP_INT8_GEMM ? dy : cast_to_input_type(b->g, op, dy), op->in[1],
                         NO_TENSOR, op->in[3]}};
    product.params.quantized.backward = true;
    contribute_base_product(b, op, product);
}

// W is a parameter, whose gradient is always added to.
static void kronecker_rule(Backward *b, const Op *op, Tensor dy) {
    Tensor x = op->in[0], w = op->in[1];
    KroneckerParams p = op->params.kronecker;
    dy = cast_to_input_type(b->g, op, dy);
    Tensor dw = gradient_target(b->map, w, &p.accumulate);
    assert(p.accumulate && !p.backward);
    graph_add_op(b->g, &(Op){OP_KRONECKER_GRADIENT, op->params, .in = {x, dy}, .out = {dw}});
    if (!requires_grad(b, x))
        return;
    p.backward = true;
    Tensor dx = gradient_target(b->map, x, &p.accumulate);
    graph_kronecker(b->g, dy, w, p, dx);
}

// out = in[0] + in[1] * in[2] + in[3], of which only in[1] is required.
static void gated_add_rule(Backward *b, const Op *op, Tensor dy) {
    contribute_sum(b, op->in[2], dy, op->in[1]);
    contribute_sum(b, op->in[3], dy, NO_TENSOR);
    if (requires_grad(b, op->in[1]) && !op->in[0].buffer && !op->in[2].buffer)
        gradient_add_or_alias(b->map, op->in[1], dy);
    else if (requires_grad(b, op->in[1]))
        gradient_add(b->map, op->in[1], dy, op->in[2]);
    if (requires_grad(b, op->in[0]))
        gradient_add_or_alias(b->map, op->in[0], dy);
}

static void activation_rule(Backward *b, const Op *op, Tensor dy) {
    const Tensor *in = op->in;
    contribute(b, (Op){OP_ACTIVATION_BACKWARD, op->params, .in = {in[0], dy, in[1]}}, in,
               in[1].buffer ? 2 : 1);
}

// The norm's output without its scale and shift: the same op with a scale of 1, given as zeros plus a
// scale_offset of 1.
static Tensor normalised(Graph *g, const Op *op) {
    Tensor x = op->in[0], zeros = graph_tensor(g, DTYPE_F32, 1, x.cols);
    graph_add_op(g, &(Op){OP_ZERO, .out = {zeros}});
    Op norm = {OP_NORM, op->params, .in = {x, zeros}, .out = {graph_tensor(g, g->type, x.rows, x.cols)}};
    norm.params.norm.scale_offset = 1;
    graph_add_op(g, &norm);
    return norm.out[0];
}

static void norm_rule(Backward *b, const Op *op, Tensor dy) {
    if (requires_grad(b, op->in[1]))
        contribute_sum(b, op->in[1], dy, normalised(b->g, op));
    contribute_sum(b, op->in[2], dy, NO_TENSOR);
    if (!requires_grad(b, op->in[0]))
        return;
    bool accumulate;
    Tensor at = gradient_target(b->map, op->in[0], &accumulate);
    graph_add_op(b->g, &(Op){OP_NORM_BACKWARD, op->params,
                             .in = {op->in[0], op->in[1], dy, accumulate ? at : NO_TENSOR}, .out = {at}});
}

static void qk_rope_rule(Backward *b, const Op *op, Tensor dy) {
    const Tensor *in = op->in;
    if (requires_grad(b, in[1]))
        contribute(b, (Op){OP_QK_WEIGHT_BACKWARD, op->params, .in = {in[0], in[3], dy}}, in + 1, 2);
    contribute(b, (Op){OP_QK_ROPE_BACKWARD, op->params, .in = {in[0], in[1], in[2], in[3], dy}}, in, 1);
}

static void attention_rule(Backward *b, const Op *op, Tensor dy) {
    const Tensor *in = op->in;
    assert(!in[3].buffer);
    contribute(b,
               (Op){OP_ATTENTION_BACKWARD, op->params,
                    .in = {in[0], in[1], in[2], op->out[0], op->out[1], dy, in[4]}},
               in, 3);
}

static const struct {
    void (*apply)(Backward *b, const Op *op, Tensor dy);
    int inputs; // how many of the op's first inputs it gives a gradient
} rules[OP_COUNT] = {
    [OP_QUANTIZED_GEMM] = {quantized_rule, OP_MAX_INPUTS},
    [OP_INT8_GEMM] = {quantized_rule, OP_MAX_INPUTS},
    [OP_GEMM] = {gemm_rule, OP_MAX_INPUTS},
    [OP_LORA_DOWN] = {NULL, 2}, // see lora_backward
    [OP_KRONECKER] = {kronecker_rule, 2},
    [OP_GATED_ADD] = {gated_add_rule, 4},
    [OP_ACTIVATION] = {activation_rule, 2},
    [OP_NORM] = {norm_rule, 3},
    [OP_QK_ROPE] = {qk_rope_rule, 3},
    [OP_ATTENTION] = {attention_rule, 3},
    [OP_SQUARED_ERROR] = {NULL, 1}, // the loss: see differentiate
};

static bool any_input_requires_grad(const Backward *b, const Op *op) {
    // DoRA's norm is detached: no gradient flows through it.
    if (op->kind == OP_DORA_NORM)
        return false;
    bool any = false;
    for (int i = 0; i < OP_MAX_INPUTS; i++) {
        if (requires_grad(b, op->in[i])) {
            assert(i < rules[op->kind].inputs && "this input has no gradient rule");
            any = true;
        }
    }
    return any;
}

static void differentiate(Backward *b, int node, Tensor loss) {
    Graph *g = b->g;
    Op op = g->nodes[node].op;
    if (!any_input_requires_grad(b, &op))
        return;
    b->node = node;
    g->current_block = g->nodes[node].block;
    if (op.out[0].buffer == loss.buffer) {
        assert(op.kind == OP_SQUARED_ERROR);
        Tensor weight = op.in[2];
        if (b->loss_scale.buffer)
            weight = graph_scale_and_shift(g, weight, b->loss_scale, NO_TENSOR,
                                           graph_tensor(g, DTYPE_F32, weight.rows, 1));
        contribute(b, (Op){OP_SQUARED_ERROR_BACKWARD, .in = {op.in[0], op.in[1], weight}}, op.in, 1);
        return;
    }
    Tensor dy = gradient_find(b->map, op.out[0]);
    if (!dy.buffer)
        return;
    // The forward op saves its log-sum-exp only if a backward op needs it.
    if (op.kind == OP_ATTENTION) {
        AttentionParams p = op.params.attention;
        op.out[1] = graph_tensor(g, DTYPE_F32, p.batch * p.heads, dy.rows / p.batch);
        g->nodes[node].op = op;
    }
    assert(rules[op.kind].apply);
    rules[op.kind].apply(b, &op, dy);
}

void graph_backward(Graph *g, Tensor loss, Tensor scale) {
    GradientMap map = gradient_map_create(g);
    Backward b = {g, &map, scale, .requires_grad = NEW(bool, g->buffer_count)};
    for (int i = 1; i < g->buffer_count; i++)
        b.requires_grad[i] = g->buffers[i].kind == BUFFER_STATE;
    int forward_count = g->node_count;
    for (int i = 0; i < forward_count; i++)
        if (any_input_requires_grad(&b, &g->nodes[i].op))
            b.requires_grad[g->nodes[i].op.out[0].buffer] = true;

    g->has_backward = true;
    // In reverse order, except that an adapter's ops go before their base GEMM here too, so that the large
    // product is the one that accumulates. graph_accumulate_base_linear says why that is faster.
    for (int i = forward_count - 1; i >= 0; i -= 1 + g->nodes[i].adapter_op_count) {
        for (int earlier = 1; earlier <= g->nodes[i].adapter_op_count; earlier++)
            differentiate(&b, i - earlier, loss);
        differentiate(&b, i, loss);
    }
    g->current_block = 0;
    gradient_map_destroy(&map);
    free(b.requires_grad);
}

void graph_insert_updates(Graph *g, ParameterHook add_ops, void *context) {
    const Parameters *p = graph_parameters(g);
    int count = g->node_count;
    // For each parameter: the last backward node that uses it, or the graph's last node if none does.
    AUTO_FREE int *last = NEW(int, p->count);
    for (int i = 0; i < p->count; i++)
        last[i] = count - 1;
    for (int n = 0; n < count; n++) {
        for (int i = 0; g->nodes[n].backward && i < OP_MAX_OPERANDS; i++) {
            const Buffer *buffer = &g->buffers[op_operand(&g->nodes[n].op, i).buffer];
            if (buffer->kind == BUFFER_STATE && buffer->state != STATE_AUX)
                last[parameters_at(p, buffer->first_element)] = n;
        }
    }
    AUTO_FREE Node *nodes = g->nodes;
    g->nodes = NULL;
    g->node_count = 0;
    for (int n = 0; n < count; n++) {
        APPEND(g->nodes, g->node_count, nodes[n]);
        g->current_block = nodes[n].block;
        for (int i = 0; nodes[n].backward && i < p->count; i++)
            if (last[i] == n)
                add_ops(context, i);
    }
    g->current_block = 0;
}

// Finds the nodes that have a cheaper variant with the same results. Whether a variant can run depends on
// what is recomputed, so the schedule chooses.
#include "base/memory.h"
#include "engine/graph/graph_internal.h"

static bool is_same(Tensor a, Tensor b) {
    return a.buffer == b.buffer && a.row == b.row && a.col == b.col && a.rows == b.rows && a.cols == b.cols;
}

// How many of the op's operands lie in the buffer.
static int uses_of(const Op *op, int buffer) {
    int uses = 0;
    for (int i = 0; i < OP_MAX_OPERANDS; i++)
        uses += op_operand(op, i).buffer == buffer;
    return uses;
}

static int add_variant(Graph *g, Node node) {
    int count = g->node_count + g->variant_count++;
    APPEND(g->nodes, count, node);
    return count - 1;
}

// Whether the second op's input `link` is the first's output, and they have no other output's buffer in
// common.
static bool is_chain(const Op *first, const Op *second, int link) {
    return is_same(first->out[0], second->in[link]) && uses_of(second, first->out[0].buffer) == 1 &&
           !uses_of(first, second->out[0].buffer);
}

// A gated add with the norm that follows it, and the same two in the backward pass.
static void fuse_with_previous(Graph *g, int n) {
    Node first = g->nodes[n - 1], second = g->nodes[n], fused;
    const Op *a = &first.op, *b = &second.op;
    if (first.owner != second.owner || first.backward != second.backward)
        return;
    if (a->kind == OP_GATED_ADD && b->kind == OP_NORM && a->in[0].buffer && !a->in[3].buffer &&
        uses_of(a, a->out[0].buffer) == 1 && is_chain(a, b, 0)) {
        fused = second;
        fused.op = (Op){OP_NORM, b->params, .in = {a->in[0], b->in[1], b->in[2], a->in[1], a->in[2]},
                        .out = {b->out[0], a->out[0]}};
    } else if (a->kind == OP_NORM_BACKWARD && b->kind == OP_GATED_ADD && !b->in[0].buffer &&
               b->in[2].buffer && !b->in[3].buffer && is_chain(a, b, 1)) {
        fused = first;
        fused.op.in[4] = b->in[2];
        fused.op.out[1] = b->out[0];
    } else {
        return;
    }
    int variant = add_variant(g, fused);
    g->nodes[n].fused = variant;
}

static bool writes_within(const Op *op, Tensor t) {
    bool writes = false;
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        writes |= op->out[i].buffer == t.buffer && tensor_overlap(op->out[i], t);
    return writes;
}

static bool copies_attention(const Graph *g, int n) {
    const Op *attention = &g->nodes[n - 1].op, *copy = &g->nodes[n].op;
    return attention->kind == OP_ATTENTION && copy->kind == OP_GATED_ADD && is_chain(attention, copy, 1) &&
           !copy->in[0].buffer && !copy->in[2].buffer && !copy->in[3].buffer &&
           tensor_type(g, copy->in[1]) == tensor_type(g, copy->out[0]) &&
           g->buffers[copy->in[1].buffer].kind == BUFFER_ACTIVATION &&
           g->nodes[n - 1].block == g->nodes[n].block;
}

// Attention's output may be copied only so that it can be kept without the rest of the copy's buffer. If the
// backward pass reads that buffer too, a block that recomputes nothing keeps both, and can do without the
// copy.
static void drop_copy(Graph *g, int n) {
    Tensor from = g->nodes[n].op.in[1], to = g->nodes[n].op.out[0];
    int reader = 0;
    bool is_kept = false;
    for (int i = 0; i < g->node_count; i++) {
        const Op *op = &g->nodes[i].op;
        if (i == n - 1 || i == n)
            continue;
        if (op->kind == OP_ATTENTION_BACKWARD && is_same(op->in[3], from))
            reader = i;
        else if (uses_of(op, from.buffer) || writes_within(op, to))
            return;
        is_kept |= g->nodes[i].backward && uses_of(op, to.buffer);
    }
    if (!reader || !is_kept)
        return;
    Node forward = g->nodes[n - 1], backward = g->nodes[reader];
    forward.op.out[0] = backward.op.in[3] = to;
    int forward_variant = add_variant(g, forward), backward_variant = add_variant(g, backward);
    g->nodes[n - 1].uncopied = forward_variant;
    g->nodes[n].uncopied = DROPPED;
    g->nodes[reader].uncopied = backward_variant;
}

void graph_add_variants(Graph *g) {
    if (g->variant_count)
        return;
    for (int n = 1; n < g->node_count; n++) {
        fuse_with_previous(g, n);
        if (copies_attention(g, n))
            drop_copy(g, n);
    }
}

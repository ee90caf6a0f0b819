#include "kernels/lowering.h"

#include "base/memory.h"

enum { WORKSPACE_ALIGNMENT = 256 };

static void add_step(Lowered *lowered, OpCall step) {
    lowered->steps[lowered->count++] = step;
}

static void add_gemm(Lowered *lowered, Matrix a, Matrix b, GemmParams params, Matrix out) {
    add_step(lowered, (OpCall){OP_GEMM, {.gemm = params}, .in = {a, b}, .out = {out}});
}

static void add_dropout(Lowered *lowered, const LoraParams *p, int segment, Matrix x, Matrix keys,
                        Matrix out) {
    add_step(lowered,
             (OpCall){OP_DROPOUT, {.dropout = lora_dropout(p, segment)}, .in = {x, keys}, .out = {out}});
}

static Matrix temporary_like(Lowered *lowered, const OpCall *call, Matrix x) {
    lowered->temporary_bytes = round_up(x.rows * x.cols * dtype_bytes(x.type), WORKSPACE_ALIGNMENT);
    return (Matrix){call->workspace, x.type, x.rows, x.cols, x.cols};
}

static int64_t covered_columns(const LoraParams *p) {
    int64_t cols = 0;
    for (int i = 0; i < p->count; i++)
        cols += p->segments[i].cols;
    return cols;
}

// Where the term covers the output, it goes first and the base product accumulates: re-reading the output is
// free in a large GEMM, but doubles a thin one's time.
static void lower_term(Lowered *lowered, const OpCall *call) {
    const LoraParams *p = &call->params.lora;
    bool accumulates = op_updates_output(call, 0);
    bool term_first = accumulates || covered_columns(p) == call->out[0].cols;
    OpCall base = {call->kind, call->params, .out = {call->out[0]}};
    memcpy(base.in, call->in, IN_TERM_LEFT * sizeof(Matrix));
    base.params.lora = (LoraParams){0};
    *product_accumulates(base.kind, &base.params) = term_first;
    lowered->base = term_first ? p->count : 0;
    if (!term_first)
        add_step(lowered, base);
    for (int i = 0; i < p->count; i++)
        add_gemm(
            lowered, segment_ranks(call->in[IN_TERM_LEFT], p->segments[i]), call->in[IN_TERM_RIGHT + i],
            (GemmParams){false, product_is_forward(call), accumulates || !term_first, p->segments[i].scale},
            segment_columns(call->out[0], p->segments[i]));
    if (term_first)
        add_step(lowered, base);
}

static void lower_down(Lowered *lowered, const OpCall *call) {
    const LoraParams *p = &call->params.lora;
    const GemmParams params = {.transpose_b = true, .alpha = 1};
    Matrix x = call->in[0], a = call->in[1], keys = call->in[2], down = call->out[0];
    if (!keys.rows) {
        add_gemm(lowered, x, a, params, down);
        return;
    }
    Matrix dropped = temporary_like(lowered, call, x);
    for (int i = 0; i < p->count; i++) {
        add_dropout(lowered, p, i, x, keys, dropped);
        add_gemm(lowered, dropped, segment_rows(a, p->segments[i]), params,
                 segment_ranks(down, p->segments[i]));
    }
}

static void lower_up_backward(Lowered *lowered, const OpCall *call) {
    const LoraParams *p = &call->params.lora;
    for (int i = 0; i < p->count; i++) {
        Matrix dy = segment_columns(call->in[0], p->segments[i]);
        add_gemm(lowered, dy, call->in[2 + i], (GemmParams){.alpha = p->segments[i].scale},
                 segment_ranks(call->out[0], p->segments[i]));
        add_gemm(lowered, dy, segment_ranks(call->in[1], p->segments[i]),
                 (GemmParams){.transpose_a = true, .accumulate = true, .alpha = p->segments[i].scale},
                 call->out[1 + i]);
    }
}

static void lower_down_backward(Lowered *lowered, const OpCall *call) {
    const LoraParams *p = &call->params.lora;
    const GemmParams params = {.transpose_a = true, .accumulate = true, .alpha = 1};
    Matrix x = call->in[0], d_down = call->in[1], a = call->in[2], keys = call->in[3];
    Matrix da = call->out[0], dx = call->out[1];
    if (!keys.rows) {
        add_gemm(lowered, d_down, x, params, da);
        return;
    }
    Matrix dropped = temporary_like(lowered, call, x);
    for (int i = 0; i < p->count; i++) {
        LoraSegment s = p->segments[i];
        add_dropout(lowered, p, i, x, keys, dropped);
        add_gemm(lowered, segment_ranks(d_down, s), dropped, params, segment_rows(da, s));
        if (!dx.rows)
            continue;
        bool adds = p->accumulate || i > 0;
        add_gemm(lowered, segment_ranks(d_down, s), segment_rows(a, s), (GemmParams){.alpha = 1}, dropped);
        add_dropout(lowered, p, i, dropped, keys, adds ? dropped : dx);
        if (adds)
            add_step(lowered, (OpCall){OP_GATED_ADD, .in = {dx, dropped}, .out = {dx}});
    }
}

Lowered lower_op(const OpCall *call) {
    Lowered lowered; // large, so only the steps in use are set
    lowered.count = 0;
    lowered.base = -1;
    lowered.temporary_bytes = 0;
    if (call->kind == OP_LORA_DOWN)
        lower_down(&lowered, call);
    else if (call->kind == OP_LORA_UP_BACKWARD)
        lower_up_backward(&lowered, call);
    else if (call->kind == OP_LORA_DOWN_BACKWARD)
        lower_down_backward(&lowered, call);
    else
        lower_term(&lowered, call);
    for (int i = 0; call->workspace && i < lowered.count; i++) {
        lowered.steps[i].workspace = (char *)call->workspace + lowered.temporary_bytes;
        lowered.steps[i].workspace_bytes = call->workspace_bytes - lowered.temporary_bytes;
    }
    return lowered;
}

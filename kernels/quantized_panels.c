// Splits OP_QUANTIZED_GEMM into ordinary products, the same way on every back end.
#include "base/memory.h"
#include "kernels/quantized.h"

enum { MOST_PANEL_COLS = 24576 };

int64_t quantized_panel_cols(const OpCall *call, int64_t most_bytes) {
    const Matrix *x = &call->in[0];
    int64_t cols = call->out[0].cols;
    int64_t most = min_i64(MOST_PANEL_COLS, most_bytes / (x->cols * dtype_bytes(x->type)));
    return min_i64(cols, even_part(cols, max_i64(1, most / QUANT_GROUP) * QUANT_GROUP, QUANT_GROUP));
}

// Gives the panel's product its columns of the low-rank term.
static void add_term(OpCall *gemm, const OpCall *call, int64_t first_col) {
    const LoraParams *whole = &call->params.lora;
    LoraParams *p = &gemm->params.lora;
    *p = (LoraParams){.margin = whole->margin};
    for (int i = 0; i < whole->count; i++) {
        LoraSegment s = whole->segments[i];
        int64_t from = max_i64(s.first_col, first_col), skipped = from - s.first_col;
        int64_t cols = min_i64(s.first_col + s.cols, first_col + gemm->out[0].cols) - from;
        if (cols <= 0)
            continue;
        Matrix right = call->in[IN_TERM_RIGHT + i];
        gemm->in[IN_TERM_LEFT] = call->in[IN_TERM_LEFT];
        gemm->in[IN_TERM_RIGHT + p->count] = product_is_forward(call)
                                                 ? matrix_part(right, skipped, cols, 0, s.rank)
                                                 : matrix_part(right, 0, s.rank, skipped, cols);
        s.first_col = (int32_t)(from - first_col);
        s.cols = (int32_t)cols;
        p->segments[p->count++] = s;
    }
}

QuantizedPanel quantized_panel(const OpCall *call, int64_t first_col, int64_t cols) {
    const Matrix *x = &call->in[0], *codes = &call->in[1], *bias = &call->in[2];
    QuantizedParams p = call->params.quantized;
    QuantizedPanel panel = {
        .part = {*codes, p.format, quantized_inputs(call)},
        .gemm = {OP_GEMM,
                 {.gemm = {.transpose_b = !p.backward, .accumulate = p.accumulate, .alpha = 1}},
                 .in = {*x, {call->workspace, x->type, x->cols, cols, cols}},
                 .out = {matrix_part(call->out[0], 0, x->rows, first_col, cols)}}};
    if (p.backward) {
        panel.part.first_col = first_col;
    } else {
        panel.part.codes = matrix_part(*codes, first_col, cols, 0, codes->cols);
        panel.gemm.in[1] =
            (Matrix){call->workspace, x->type, cols, x->cols, x->cols + call->params.lora.margin};
    }
    if (bias->rows)
        panel.gemm.in[2] = matrix_part(*bias, 0, 1, first_col, cols);
    add_term(&panel.gemm, call, first_col);
    return panel;
}

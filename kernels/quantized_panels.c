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

// As matrix_part, but keeps a NULL address, which is what the planner passes.
static Matrix advanced(Matrix m, int64_t elements, int64_t rows, int64_t cols) {
    return (Matrix){m.data ? (char *)m.data + elements * dtype_bytes(m.type) : NULL, m.type, rows, cols,
                    m.stride};
}

QuantizedPanel quantized_panel(const OpCall *call, int64_t first_col, int64_t cols) {
    const Matrix *x = &call->in[0], *codes = &call->in[1], *bias = &call->in[2];
    QuantizedParams p = call->params.quantized;
    QuantizedPanel panel = {
        .part = {*codes, p.format, quantized_inputs(call)},
        .gemm = {OP_GEMM,
                 {.gemm = {.transpose_b = !p.backward, .accumulate = p.accumulate, .alpha = 1}},
                 .in = {*x, {call->workspace, x->type, x->cols, cols, cols}},
                 .out = {advanced(call->out[0], first_col, x->rows, cols)}}};
    if (p.backward) {
        panel.part.first_col = first_col;
    } else {
        panel.part.codes = advanced(*codes, first_col * codes->stride, cols, codes->cols);
        panel.gemm.in[1] = (Matrix){call->workspace, x->type, cols, x->cols, x->cols};
    }
    if (bias->rows)
        panel.gemm.in[2] = advanced(*bias, first_col, 1, cols);
    return panel;
}

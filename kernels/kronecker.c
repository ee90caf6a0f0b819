#include "kernels/kronecker.h"

static Matrix first_row_as(Matrix m, int64_t rows) {
    return (Matrix){m.data, m.type, rows, m.cols / rows, m.cols / rows};
}

static Matrix groups_as_rows(Matrix m, int64_t groups) {
    return first_row_as((Matrix){m.data, m.type, 1, m.rows * m.cols, 0}, m.rows * groups);
}

static Matrix first_group(Matrix m, int64_t groups) {
    return matrix_part(m, 0, m.rows, 0, m.cols / groups);
}

static GemmBatch by_rows(const OpCall *call, Matrix w, Matrix y) {
    KroneckerParams p = call->params.kronecker;
    Matrix x = call->in[0];
    if (call->kind == OP_KRONECKER_GRADIENT)
        return (GemmBatch){first_row_as(y, w.rows),
                           first_row_as(x, w.cols),
                           w,
                           {false, true, true, p.alpha},
                           x.rows,
                           y.stride,
                           x.stride,
                           0};
    return (GemmBatch){w,
                       first_row_as(x, p.backward ? w.rows : w.cols),
                       first_row_as(y, p.backward ? w.cols : w.rows),
                       {p.backward, false, p.accumulate, p.alpha},
                       x.rows,
                       0,
                       x.stride,
                       y.stride};
}

static GemmBatch by_groups(const OpCall *call, Matrix w, Matrix y) {
    KroneckerParams p = call->params.kronecker;
    Matrix x = call->in[0];
    int64_t groups = kronecker_identity_size(call);
    bool is_single = x.stride == x.cols && y.stride == y.cols;
    x = (is_single ? groups_as_rows : first_group)(x, groups);
    y = (is_single ? groups_as_rows : first_group)(y, groups);
    int64_t count = is_single ? 1 : groups;
    return call->kind == OP_KRONECKER_GRADIENT
               ? (GemmBatch){y, x, w, {true, false, true, p.alpha}, count, y.cols, x.cols, 0}
               : (GemmBatch){x, w, y, {false, !p.backward, p.accumulate, p.alpha}, count, x.cols, 0, y.cols};
}

GemmBatch kronecker_batch(const OpCall *call) {
    Matrix y = call->kind == OP_KRONECKER_GRADIENT ? call->in[1] : call->out[0];
    return (call->params.kronecker.is_left ? by_rows : by_groups)(call, kronecker_factor(call), y);
}

static Matrix moved(Matrix m, int64_t elements) {
    return matrix_part(m, 0, m.rows, elements, m.cols);
}

OpCall gemm_batch_call(const GemmBatch *batch, int64_t index) {
    return (OpCall){OP_GEMM,
                    {.gemm = batch->params},
                    .in = {moved(batch->a, index * batch->a_step), moved(batch->b, index * batch->b_step)},
                    .out = {moved(batch->out, index * batch->out_step)}};
}

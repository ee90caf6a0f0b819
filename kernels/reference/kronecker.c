#include "kernels/reference/kronecker.h"

#include "kernels/reference/reference.h"

// The row or column of K where one of W's `count` meets one of the identity's.
static int64_t index_in_product(const OpCall *call, int64_t of_w, int64_t count, int64_t of_identity) {
    return call->params.kronecker.is_left ? of_w * kronecker_identity_size(call) + of_identity
                                          : of_identity * count + of_w;
}

void reference_kronecker(const OpCall *call) {
    KroneckerParams p = call->params.kronecker;
    const Matrix *x = &call->in[0], *w = &call->in[1], *out = &call->out[0];
    int64_t inputs = p.backward ? w->rows : w->cols, outputs = p.backward ? w->cols : w->rows;
    for (int64_t row = 0; row < x->rows; row++) {
        for (int64_t shared = 0; shared < kronecker_identity_size(call); shared++) {
            for (int64_t i = 0; i < outputs; i++) {
                double sum = 0;
                for (int64_t j = 0; j < inputs; j++)
                    sum += matrix_get(x, row, index_in_product(call, j, inputs, shared)) *
                           (p.backward ? matrix_get(w, j, i) : matrix_get(w, i, j));
                int64_t col = index_in_product(call, i, outputs, shared);
                matrix_set(out, row, col, p.alpha * sum + (p.accumulate ? matrix_get(out, row, col) : 0));
            }
        }
    }
}

void reference_kronecker_gradient(const OpCall *call) {
    const Matrix *x = &call->in[0], *dy = &call->in[1], *dw = &call->out[0];
    for (int64_t i = 0; i < dw->rows; i++) {
        for (int64_t j = 0; j < dw->cols; j++) {
            double sum = 0;
            for (int64_t row = 0; row < x->rows; row++)
                for (int64_t shared = 0; shared < kronecker_identity_size(call); shared++)
                    sum += matrix_get(dy, row, index_in_product(call, i, dw->rows, shared)) *
                           matrix_get(x, row, index_in_product(call, j, dw->cols, shared));
            matrix_set(dw, i, j, matrix_get(dw, i, j) + call->params.kronecker.alpha * sum);
        }
    }
}

#include "kernels/reference/lora.h"

#include "base/memory.h"
#include "kernels/dropout_mask.h"
#include "kernels/reference/reference.h"

double reference_dropout_factor(const Matrix *keys, DropoutParams params, int64_t row, int64_t col) {
    if (!keys->rows)
        return 1;
    bool keep = counter_bits(dropout_row_key(keys, params, row), (uint32_t)col) >= dropout_threshold(params);
    return keep ? 1 / (1.0 - params.probability) : 0;
}

// Row `row` of a b, or of a b^T, at one column.
static double product_at(const Matrix *a, const Matrix *b, bool transpose_b, int64_t row, int64_t col) {
    double sum = 0;
    for (int64_t k = 0; k < a->cols; k++)
        sum += matrix_get(a, row, k) * (transpose_b ? matrix_get(b, col, k) : matrix_get(b, k, col));
    return sum;
}

double reference_term(const OpCall *call, int64_t row, int64_t col) {
    const LoraParams *p = &call->params.lora;
    for (int i = 0; i < p->count; i++) {
        LoraSegment s = p->segments[i];
        Matrix left = segment_ranks(call->in[IN_TERM_LEFT], s);
        if (col >= s.first_col && col < s.first_col + s.cols)
            return s.scale * product_at(&left, &call->in[IN_TERM_RIGHT + i], product_is_forward(call), row,
                                        col - s.first_col);
    }
    return 0;
}

void reference_lora_down(const OpCall *call) {
    const LoraParams *p = &call->params.lora;
    const Matrix *x = &call->in[0], *a = &call->in[1], *keys = &call->in[2];
    AUTO_FREE double *dropped = NEW(double, x->cols);
    for (int i = 0; i < p->count; i++) {
        LoraSegment s = p->segments[i];
        for (int64_t r = 0; r < x->rows; r++) {
            for (int64_t c = 0; c < x->cols; c++)
                dropped[c] = matrix_get(x, r, c) * reference_dropout_factor(keys, lora_dropout(p, i), r, c);
            for (int64_t j = s.first_rank; j < s.first_rank + s.rank; j++) {
                double sum = 0;
                for (int64_t c = 0; c < x->cols; c++)
                    sum += dropped[c] * matrix_get(a, j, c);
                matrix_set(&call->out[0], r, j, sum);
            }
        }
    }
}

void reference_lora_up_backward(const OpCall *call) {
    const LoraParams *p = &call->params.lora;
    const Matrix *down = &call->in[1];
    for (int i = 0; i < p->count; i++) {
        LoraSegment s = p->segments[i];
        Matrix dy = segment_columns(call->in[0], s);
        const Matrix *b = &call->in[2 + i], *db = &call->out[1 + i];
        for (int64_t j = 0; j < s.rank; j++) {
            for (int64_t r = 0; r < dy.rows; r++)
                matrix_set(&call->out[0], r, s.first_rank + j, s.scale * product_at(&dy, b, false, r, j));
            for (int64_t c = 0; c < db->rows; c++) {
                double sum = 0;
                for (int64_t r = 0; r < dy.rows; r++)
                    sum += matrix_get(&dy, r, c) * matrix_get(down, r, s.first_rank + j);
                matrix_set(db, c, j, matrix_get(db, c, j) + s.scale * sum);
            }
        }
    }
}

void reference_lora_down_backward(const OpCall *call) {
    const LoraParams *p = &call->params.lora;
    const Matrix *x = &call->in[0], *d_down = &call->in[1], *a = &call->in[2], *keys = &call->in[3];
    const Matrix *da = &call->out[0], *dx = &call->out[1];
    AUTO_FREE double *da_column = NEW(double, da->rows);
    for (int64_t c = 0; c < x->cols; c++) {
        for (int64_t j = 0; j < da->rows; j++)
            da_column[j] = matrix_get(da, j, c);
        for (int64_t r = 0; r < x->rows; r++) {
            double sum = dx->rows && p->accumulate ? matrix_get(dx, r, c) : 0;
            for (int i = 0; i < p->count; i++) {
                LoraSegment s = p->segments[i];
                double factor = reference_dropout_factor(keys, lora_dropout(p, i), r, c);
                for (int64_t j = s.first_rank; j < s.first_rank + s.rank; j++) {
                    da_column[j] += matrix_get(d_down, r, j) * factor * matrix_get(x, r, c);
                    sum += dx->rows ? matrix_get(d_down, r, j) * factor * matrix_get(a, j, c) : 0;
                }
            }
            if (dx->rows)
                matrix_set(dx, r, c, sum);
        }
        for (int64_t j = 0; j < da->rows; j++)
            matrix_set(da, j, c, da_column[j]);
    }
}

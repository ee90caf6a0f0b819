#include "tests/ops/quantized_values.h"

#include "base/memory.h"
#include "kernels/quantized.h"
#include "kernels/reference/quantized.h"
#include "kernels/reference/reference.h"

// Of a code drawn at random, once the largest exponents are left out.
static double typical_value(QuantFormat format) {
    return format == QUANT_NF4 ? 0.5 : format == QUANT_E4M3 ? 100 : format == QUANT_E5M2 ? 15000 : 74;
}

static uint8_t valid_code(QuantFormat format, uint8_t code) {
    if (format == QUANT_E4M3 && (code & 127) == 127)
        return code - 1;
    if (format == QUANT_E5M2 && (code & 124) == 124)
        return code - 4;
    return format != QUANT_NF4 && code == 128 ? 129 : code;
}

// Powers of two, so that dividing by them is exact.
static double varied(double size, int64_t index) {
    return ldexp(1, ilogb(size) - (int)(index % 3));
}

// What a back end rounds is then 0 or the largest magnitude, which every choice of step leaves as it is.
static void fill_full_scale(const OpCall *call) {
    const Matrix *x = &call->in[0];
    bool backward = call->params.quantized.backward;
    int64_t k = quantized_inputs(call);
    double *row = NEW(double, x->cols);
    for (int64_t r = 0; r < x->rows; r++) {
        for (int64_t d = 0; d < x->cols; d++)
            row[d] = fmax(-1, fmin(1, round(matrix_get(x, r, d)))) * varied(1, r);
        reference_rotate(row, x->cols, backward ? QUANT_GROUP : rotation_width(k));
        for (int64_t d = 0; d < x->cols; d++)
            matrix_set(x, r, d,
                       row[d] / (backward ? *quant_scales(&call->in[1], QUANT_ROTATED, k, d)
                                          : matrix_get(&call->in[3], 0, d)));
    }
    free(row);
}

// Values of four bits, in rows of several sizes. The scales are powers of two too.
static void fill_with_e4m3(const Matrix *x) {
    for (int64_t r = 0; r < x->rows; r++)
        for (int64_t d = 0; d < x->cols; d++)
            matrix_set(x, r, d, fmax(-16, fmin(16, round(4 * matrix_get(x, r, d)))) * varied(0.25, r));
}

void quantized_values_settle(const Case *c, const OpCall *call) {
    QuantizedParams p = call->params.quantized;
    const Matrix *codes = &call->in[1];
    int64_t k = quantized_inputs(call);
    double size = 1 / (typical_value(p.format) * sqrt((double)call->in[0].cols));
    bool is_rotated = p.format == QUANT_ROTATED;
    for (int64_t r = 0; r < codes->rows; r++) {
        for (uint8_t *code = quant_row(codes, r); code < quant_row(codes, r + 1); code++)
            *code = valid_code(p.format, *code);
        for (int64_t group = 0; group < (p.format == QUANT_NF4 ? quant_groups(k) : 1); group++)
            quant_scales(codes, p.format, k, r)[group] =
                (float)(is_rotated ? varied(p.backward ? 1 : size, r)
                                   : (p.in_fp8 ? 1 : 1.3) * varied(size, r + group));
    }
    for (int64_t col = 0; is_rotated && col < k; col++)
        matrix_set(&call->in[3], 0, col, varied(p.backward ? size : 1, col));
    if (c->in[0].fill == FILL_FULL_SCALE && p.in_fp8)
        fill_with_e4m3(&call->in[0]);
    else if (c->in[0].fill == FILL_FULL_SCALE)
        fill_full_scale(call);
    if (c->overflows) {
        matrix_set(&call->in[0], 1, call->in[0].cols - 1, -INFINITY);
        matrix_set(&call->in[0], 2, 0, NAN);
    }
}

#include "kernels/reference/quantized.h"

#include "base/fp8.h"
#include "base/memory.h"
#include "kernels/quantized.h"
#include "kernels/reference/lora.h"
#include "kernels/reference/reference.h"

static float code_value(QuantFormat format, const uint8_t *row, int64_t col) {
    static const float levels[] = NF4_LEVELS;
    if (format == QUANT_NF4) {
        int64_t half = QUANT_GROUP / 2;
        return levels[row[col / QUANT_GROUP * half + col % half] >> (col / half % 2 * 4) & 15];
    }
    if (quant_is_fp8(format))
        return fp8_values(format == QUANT_E4M3 ? FP8_E4M3 : FP8_E5M2)[row[col]];
    return (int8_t)row[col];
}

static float scale_at(const OpCall *call, int64_t row, int64_t col) {
    QuantFormat format = call->params.quantized.format;
    return quant_scales(&call->in[1], format, quantized_inputs(call),
                        row)[format == QUANT_NF4 ? col / QUANT_GROUP : 0];
}

static void store(const OpCall *call, int64_t row, int64_t col, double sum) {
    const Matrix *bias = &call->in[2], *out = &call->out[0];
    double before = call->params.quantized.accumulate ? matrix_get(out, row, col) : 0;
    sum += reference_term(call, row, col);
    matrix_set(out, row, col, sum + (bias->rows ? matrix_get(bias, 0, col) : 0) + before);
}

void reference_quantized_gemm(const OpCall *call) {
    const Matrix *x = &call->in[0], *out = &call->out[0];
    QuantizedParams p = call->params.quantized;
    Matrix weights = {NEW(float, x->cols), x->type, 1, x->cols, x->cols};
    for (int64_t j = 0; j < out->cols; j++) {
        for (int64_t d = 0; d < x->cols; d++) {
            int64_t row = p.backward ? d : j, col = p.backward ? j : d;
            matrix_set(&weights, 0, d,
                       code_value(p.format, quant_row(&call->in[1], row), col) * scale_at(call, row, col));
        }
        for (int64_t i = 0; i < out->rows; i++) {
            double sum = 0;
            for (int64_t d = 0; d < x->cols; d++)
                sum += matrix_get(x, i, d) * matrix_get(&weights, 0, d);
            store(call, i, j, sum);
        }
    }
    free(weights.data);
}

void reference_rotate(double *values, int64_t count, int width) {
    for (int64_t step = 1; step < width; step *= 4) {
        for (int64_t i = 0; i < count; i++) {
            if (i / step % 4)
                continue;
            double *four = values + i, half = (four[0] + four[step] + four[2 * step] + four[3 * step]) / 2;
            for (int j = 0; j < 4; j++)
                four[j * step] = half - four[j * step];
        }
    }
}

static double side_scale(const OpCall *call, bool of_rows, int64_t index) {
    return of_rows ? scale_at(call, index, 0) : matrix_get(&call->in[3], 0, index);
}

// Exact: it rounds nothing to integers.
void reference_int8_gemm(const OpCall *call) {
    const Matrix *x = &call->in[0], *codes = &call->in[1], *out = &call->out[0];
    bool backward = call->params.quantized.backward;
    int across = rotation_width(quantized_inputs(call));
    double *given = NEW(double, x->cols), *sums = NEW(double, out->cols);
    for (int64_t i = 0; i < out->rows; i++) {
        for (int64_t d = 0; d < x->cols; d++)
            given[d] = matrix_get(x, i, d) * side_scale(call, backward, d);
        reference_rotate(given, x->cols, backward ? QUANT_GROUP : across);
        for (int64_t j = 0; j < out->cols; j++) {
            sums[j] = 0;
            for (int64_t d = 0; d < x->cols; d++)
                sums[j] += given[d] * (int8_t)(backward ? quant_row(codes, d)[j] : quant_row(codes, j)[d]);
        }
        reference_rotate(sums, out->cols, backward ? across : QUANT_GROUP);
        for (int64_t j = 0; j < out->cols; j++)
            store(call, i, j, sums[j] * side_scale(call, !backward, j));
    }
    free(given);
    free(sums);
}

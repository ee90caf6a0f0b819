// The host functions of kernels/quantized.h. They serve every device, and give the same bits at every level.
#include "kernels/quantized.h"

#include "kernels/cpu/backend.h"

void quantize_rows(QuantFormat format, const Matrix *values, const Matrix *codes) {
    cpu_best_kernels()->quantize(format, values, codes);
}

void dequantize_part(const QuantizedPart *part, const Matrix *values) {
    cpu_best_kernels()->dequantize(part, values);
}

float matrix_row_norm(const Matrix *values, int64_t row) {
    Matrix one = matrix_part(*values, row, 1, 0, values->cols);
    return sqrtf(cpu_best_kernels()->dot(&one, &one));
}

void quant_add_column_squares(const Matrix *values, float *sums) {
    cpu_best_kernels()->add_column_squares(values, sums);
}

void quantize_rotated(const Matrix *values, const float *column_scales, float *scratch, const Matrix *codes) {
    cpu_best_kernels()->rotate_and_quantize(values, column_scales, scratch, codes);
}

// The host functions of kernels/quantized.h. They serve every device, and give the same codes at every level.
#include "kernels/quantized.h"

#include "kernels/cpu/backend.h"

void codes_encode(QuantFormat format, const Matrix *values, const Matrix *codes) {
    cpu_best_kernels()->encode(format, values, codes);
}

void codes_decode(const QuantizedPart *part, const Matrix *values) {
    cpu_best_kernels()->decode(part, values);
}

float codes_row_length(const Matrix *values, int64_t row) {
    Matrix one = matrix_part(*values, row, 1, 0, values->cols);
    return sqrtf(cpu_best_kernels()->dot(&one, &one));
}

void codes_add_column_squares(const Matrix *values, float *sums) {
    cpu_best_kernels()->add_column_squares(values, sums);
}

void codes_encode_rotated(const Matrix *values, const float *column_scales, float *scratch,
                          const Matrix *codes) {
    cpu_best_kernels()->encode_rotated(values, column_scales, scratch, codes);
}

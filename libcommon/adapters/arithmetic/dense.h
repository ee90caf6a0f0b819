// Dense linear algebra on the host. The CPU back end does the products, and LAPACK only factors small square
// matrices. So the speed hardly depends on which BLAS the system has, or on whether that knows the processor.
#pragma once

#include "kernels/device.h"

// As device_open, for the `cpu` of the calls below. Close it with device_close.
bool dense_open_cpu(int threads, Device **cpu, Error *error);

// A matrix: row-major and packed.
typedef struct {
    int64_t rows, cols;
    float *values;
} Dense;

Dense dense_new(int64_t rows, int64_t cols); // of zeros
void dense_free(Dense *matrix);              // accepts a zeroed one
Dense dense_copy(Dense matrix);
Dense dense_transposed(Dense matrix); // a new one

// Frees a matrix when its block is left.
#define AUTO_DENSE __attribute__((cleanup(dense_free)))

// A view, which is not freed.
static inline Dense dense_rows(Dense matrix, int64_t first, int64_t count) {
    return (Dense){count, matrix.cols, matrix.values + first * matrix.cols};
}

double dense_squared_norm(Dense matrix);
void dense_scale(Dense matrix, double factor);

typedef enum { A_B, A_BT, AT_B } ProductForm; // T marks the transposed operand

// A new matrix.
Dense dense_product(Device *cpu, Dense a, Dense b, ProductForm form);
void dense_add_product(Device *cpu, Dense sum, Dense a, Dense b, ProductForm form);

// Replaces the rows with an orthonormal basis of their span, which may have fewer. The values are finite.
void dense_orthonormalize(Device *cpu, Dense *matrix);

// matrix = u diag(singular) vt, with min(rows, cols) singular values, the largest first. `u` and `vt` get new
// matrices, or are both NULL.
bool dense_svd(Dense matrix, double *singular, Dense *u, Dense *vt, Error *error);

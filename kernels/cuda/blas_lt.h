// The calls of cuBLASLt, and how a Product is described to either cuBLAS library.
//
// cuBLAS is column-major, so it sees each matrix transposed, and is asked for out^T = b^T a^T.
#pragma once

#include "kernels/cuda/blas.h"
#include "kernels/cuda/table.h"

#include <cublasLt.h>
#include <cublas_v2.h>

typedef struct Blas {
    cublasLtHandle_t lt; // NULL when every product is portable
    cublasHandle_t portable;
    void *workspace;
    size_t workspace_bytes;
    Table choices;
} Blas;

enum { BLAS_MOST_ALGORITHMS = 8 };

// Gives at most `most` of the heuristic's results, in its order, and returns how many.
int blas_find_algorithms(Gpu *gpu, const Product *product, cublasLtMatmulAlgo_t *algorithms, int most);
// False if cuBLASLt refuses.
bool blas_multiply_with(Gpu *gpu, const Product *product, const cublasLtMatmulAlgo_t *algorithm);

// Alignment beyond this makes no product faster. Ignoring it keeps the choice of algorithm, and so the bits
// of a result, from depending on where the planner put a tensor.
enum { FULL_ALIGNMENT = 16 };

// Runs `call` unless an earlier one has failed.
#define THEN(status, call) ((status) = (status) == CUBLAS_STATUS_SUCCESS ? (call) : (status))

static inline cudaDataType_t type_of(const Matrix *m) {
    if (!dtype_is_floating(m->type))
        return m->type == DTYPE_U8 ? CUDA_R_8I : CUDA_R_32I;
    return m->type == DTYPE_F32 ? CUDA_R_32F : m->type == DTYPE_F16 ? CUDA_R_16F : CUDA_R_16BF;
}

static inline cublasOperation_t operation_of(bool transpose) {
    return transpose ? CUBLAS_OP_T : CUBLAS_OP_N;
}

// A single row may have any stride, but cuBLAS checks it all the same.
static inline int64_t leading_dimension(const Matrix *m) {
    return m->rows == 1 ? m->cols : m->stride;
}

// In bytes, of every row of every matrix.
static inline uint32_t alignment_of(const Matrix *m, int64_t step) {
    uint64_t bits = (uintptr_t)m->data | (uint64_t)((leading_dimension(m) | step) * dtype_bytes(m->type));
    bits |= FULL_ALIGNMENT;
    return (uint32_t)(bits & -bits);
}

static inline uint32_t bias_alignment(const Product *p) {
    return p->bias.rows ? alignment_of(&p->bias, 0) : FULL_ALIGNMENT;
}

// The matrix product behind the stand-ins for cuBLAS and cuBLASLt, in their column-major terms.
#pragma once

#include "base/dtype.h"
#include "tests/sim/device/streams.h"

#include <cublas_api.h>

typedef struct {
    void *data;
    cudaDataType type;
    int64_t rows, cols; // as stored
    int64_t ld, batch_stride;
} SimOperand;

// d = alpha * op(a) op(b) + beta * c + bias, for each of `batch` sets of matrices. In fp8, each element of
// op(a) op(b) is multiplied by the scales of its row and its column.
typedef struct {
    const char *call;
    SimOperand a, b, c, d;
    const void *bias; // one value of d's type for each row of d, or NULL
    const float *row_scales, *column_scales;
    bool transpose_a, transpose_b;
    int64_t batch;
    float alpha, beta;
    cublasComputeType_t compute_type;
    bool tf32;                // fp32 operands lose 13 bits
    bool rounds_partial_sums; // a split along k keeps its sums in d's type
    bool wrong;               // the last term of each sum is left out
    void *workspace;          // filled with poison
    int64_t workspace_bytes;
} SimProduct;

// Types, architecture, shapes and leading dimensions. Reads no address.
cublasStatus_t sim_product_check(const SimProduct *product);
// Checks the addresses of a product that passed sim_product_check, and queues it.
cublasStatus_t sim_product_queue(const SimProduct *product, SimStream *stream);

// Stops the process for a type that is not simulated.
DType sim_dtype(cudaDataType type);
bool sim_is_fp8(cudaDataType type);
int64_t sim_type_bytes(cudaDataType type); // of int8, fp8 and int32 too
void sim_round_to(DType type, float *values, int64_t count);
// Does nothing on a card without TF32.
void sim_round_to_tf32(float *values, int64_t count);
// c = a b, row-major, dense and in fp32: [m, k] or its transpose, times [k, n] or its transpose.
void sim_multiply(bool transpose_a, bool transpose_b, int64_t m, int64_t n, int64_t k, const float *a,
                  const float *b, float *c);

// OP_KRONECKER and OP_KRONECKER_GRADIENT as equal products whose operands are evenly spaced.
#pragma once

#include "kernels/ops.h"

// For OP_KRONECKER_GRADIENT the step of `out` is 0: the products are all added to it.
typedef struct {
    Matrix a, b, out; // of the first product
    GemmParams params;
    int64_t count;
    int64_t a_step, b_step, out_step; // elements from one product's matrix to the next one's
} GemmBatch;

// With W (x) I there is a small product for each row of x. With I (x) W there is one for each group of
// columns, or a single one where the rows have no gaps. It also takes a call without addresses.
GemmBatch kronecker_batch(const OpCall *call);

// One of them, as an OP_GEMM without a workspace.
OpCall gemm_batch_call(const GemmBatch *batch, int64_t index);

// The nearest matrix of a given rank, in the Frobenius norm: the truncated SVD.
#pragma once

#include "adapters/arithmetic/dense.h"

// Far above any model's weights, and low enough that no product overflows fp32.
#define LOW_RANK_LARGEST_SQUARED_NORM 1e60

// B A, as a LoRA holds it. Its rank is 0 if it is all zeros.
typedef struct {
    Dense a, b_transposed; // [rank, inputs] and [rank, outputs]
    double kept, lost;     // the squared norms of B A, and of its difference from what it approximates
} LowRank;

void low_rank_free(LowRank *factors); // accepts a zeroed one

// Both calls take matrices below that limit, and give A and B the square root of each singular value. The
// result's rank is lower than `rank` if the matrix's is. Free it even after a failure.

// For a matrix that is already a product. It is never formed, and the result is exact.
bool low_rank_of_product(Device *cpu, Dense a, Dense b_transposed, int64_t rank, LowRank *nearest,
                         Error *error);

// By subspace iteration from a fixed random start, until the error is within about 0.3% of the least
// possible. `squared_norm` is the matrix's.
bool low_rank_of_dense(Device *cpu, Dense matrix, double squared_norm, int64_t rank, LowRank *nearest,
                       Error *error);

// mma.sync, ldmatrix and movmatrix, with the PTX manual's layouts. kernels/cuda/ptx.cuh describes them.
#pragma once

#include "base/dtype.h"
#include "tests/sim/device/grid.h"

bool sim_is_after_turing(void);
void sim_multiply_8(SimSite site, float sums[4], uint32_t a0, uint32_t a1, uint32_t b);
void sim_multiply_16(SimSite site, DType type, float sums[4], const uint32_t a[4], uint32_t b0, uint32_t b1);
void sim_multiply_bytes(SimSite site, int32_t sums[4], const uint32_t a[4], uint32_t b0, uint32_t b1);
void sim_load_matrices(SimSite site, uint32_t to[4], const void *row, bool transposed);
uint32_t sim_transpose(SimSite site, uint32_t pair);

// Whether the first block of a launch reaches a product. It runs in a copy of the process, arithmetic on or
// off, and the answer is kept for that kernel.
bool sim_uses_tensor_cores(SimKernel kernel, const void *arguments, unsigned block_threads);

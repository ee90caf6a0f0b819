// Times cuBLASLt's first algorithms for a product, to show what its first choice costs. A run always takes
// that first choice, so that its bits repeat.
#pragma once

#include "kernels/cuda/blas.h"

// If DIT_CUDA_PRODUCT_TIMES names a file, appends a line to it for a product that is worth timing. Overwrites
// the product's output.
bool blas_report_times(Gpu *gpu, const Product *product, Error *error);

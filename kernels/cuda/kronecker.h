// OP_KRONECKER and OP_KRONECKER_GRADIENT, as cuBLAS's batched products.
#pragma once

#include "kernels/cuda/kernels.h"

GpuLibraryOp gpu_kronecker;

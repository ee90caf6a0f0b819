// OP_QUANTIZED_GEMM, in quantized.c, and its kernel.
#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/quantized.h"

GpuLibraryOp gpu_quantized_gemm;

// dequantize.cu
bool gpu_dequantize(Gpu *gpu, Matrix values, QuantizedPart part, Error *error);

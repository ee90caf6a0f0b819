// The state of an open GPU, shared by the files of the module.
#pragma once

#include "kernels/cuda/module.h"

#include <cuda_runtime_api.h>

typedef struct {
    Device device;
    cudaStream_t streams[STREAM_COUNT];
} Gpu;

// Turns a failure of the CUDA runtime into an error. `doing` completes "the GPU failed while ...".
bool gpu_check(cudaError_t result, const char *doing, Error *error);

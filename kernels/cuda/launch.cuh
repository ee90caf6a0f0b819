// The one way to launch a kernel: a 1-D grid of 1-D blocks of full warps, on the compute stream.
//
//     return launch(gpu, blocks, threads, error, scale_kernel, x, factor);
#pragma once

#include <cuda_runtime.h>

extern "C" {
#include "kernels/cuda/gpu.h"
}

template <typename... Parameters, typename... Arguments>
static bool launch(Gpu *gpu, int64_t blocks, int threads, Error *error, void (*kernel)(Parameters...),
                   Arguments... arguments) {
    if (blocks == 0)
        return true;
    if (blocks > INT32_MAX)
        return fail(error,
                    "a kernel needs %lld blocks, which no GPU can launch; use a smaller batch or image",
                    (long long)blocks);
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)blocks);
    config.blockDim = dim3((unsigned)threads);
    config.stream = gpu->streams[STREAM_COMPUTE];
    return gpu_check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel", error);
}

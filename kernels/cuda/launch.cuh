// The one way to launch a kernel: a 1-D grid of 1-D blocks of full warps, on the compute stream.
//
//     return launch(gpu, blocks, threads, error, scale_kernel, x, factor);
#pragma once

#include <cuda_runtime.h>

extern "C" {
#include "kernels/cuda/gpu.h"
}

// A kernel must ask for more shared memory than the first. Every card after Turing gives a block the second.
enum { DEFAULT_SHARED_BYTES = 48 << 10, MOST_SHARED_BYTES = 99 << 10 };

// Each block finds `shared_bytes` at ptx_shared_memory().
template <typename... Parameters, typename... Arguments>
static bool launch_shared(Gpu *gpu, int64_t blocks, int threads, int shared_bytes, Error *error,
                          void (*kernel)(Parameters...), Arguments... arguments) {
    if (blocks == 0)
        return true;
    if (blocks > INT32_MAX)
        return fail(error,
                    "a kernel needs %lld blocks, which no GPU can launch; use a smaller batch or image",
                    (long long)blocks);
    if (shared_bytes > DEFAULT_SHARED_BYTES &&
        !gpu_check(cudaFuncSetAttribute((const void *)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                        shared_bytes),
                   "giving a kernel its shared memory", error))
        return false;
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)blocks);
    config.blockDim = dim3((unsigned)threads);
    config.dynamicSmemBytes = (size_t)shared_bytes;
    config.stream = gpu->streams[STREAM_COMPUTE];
    return gpu_check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel", error);
}

template <typename... Rest>
static bool launch(Gpu *gpu, int64_t blocks, int threads, Error *error, Rest... kernel_and_arguments) {
    return launch_shared(gpu, blocks, threads, 0, error, kernel_and_arguments...);
}

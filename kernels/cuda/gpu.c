#include "kernels/cuda/gpu.h"

bool gpu_fail_full(const char *doing, Error *error) {
    return fail_try_again(error,
                          "the GPU ran out of memory while %s; see in nvidia-smi which processes hold it, "
                          "and try again when they have ended; if no other does, lower --memory-budget",
                          doing);
}

bool gpu_check(cudaError_t result, const char *doing, Error *error) {
    switch (result) {
    case cudaSuccess:
        return true;
    case cudaErrorMemoryAllocation:
        return gpu_fail_full(doing, error);
    case cudaErrorDevicesUnavailable:
        return fail_try_again(error, "another process has the GPU to itself; try again when it has ended");
    case cudaErrorInsufficientDriver:
    case cudaErrorCallRequiresNewerDriver:
        return fail(error,
                    "the NVIDIA driver is too old for CUDA %d.%d, which built dit; update the driver, build "
                    "with an older toolkit, or use --device cpu",
                    CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
        return fail(error, "the CUDA module has no code for this GPU; run make again without CUDA_ARCHS and "
                           "with a toolkit that knows the card, or use --device cpu");
    default:
        return fail(error,
                    "the GPU failed while %s (CUDA error %d, %s); check nvidia-smi, and run with DIT_SYNC=1 "
                    "to name the op",
                    doing, (int)result, cudaGetErrorString(result));
    }
}

bool gpu_synchronize(Gpu *gpu, Error *error) {
    for (Stream stream = 0; stream < STREAM_COUNT; stream++)
        if (!gpu_check(cudaStreamSynchronize(gpu->streams[stream]), "running queued work", error))
            return false;
    return true;
}

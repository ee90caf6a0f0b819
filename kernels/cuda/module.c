// Opening a GPU: probe it, start the libraries, run the self-check, and account for the driver's memory.
#include "kernels/cuda/module.h"

#include "base/memory.h"
#include "kernels/cuda/api.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/dispatch.h"
#include "kernels/cuda/inspect.h"
#include "kernels/cuda/lora.h"
#include "kernels/cuda/self_check.h"

#include <stdio.h>
#include <unistd.h>

const uint32_t dit_cuda_interface = DIT_CUDA_INTERFACE;

enum { OLDEST_CAPABILITY = 75, FIRST_BF16_CAPABILITY = 80 };

// Allowances, not measurements. A context holds its own tables and a stack for every resident thread. The
// libraries hold their workspaces, and load each kernel's code when it first runs.
static const int64_t context_table_bytes = 256 * MIB, thread_stack_bytes = KIB;
static const int64_t library_start_bytes = 128 * MIB, library_growth_bytes = 80 * MIB;
// Kept out of every plan, so that on a full card the libraries can still load more code than was allowed for.
static const int64_t spare_bytes = 176 * MIB;

static bool flag_is_set(const char *name) {
    const char *value = getenv(name);
    return value && value[0] && strcmp(value, "0") != 0;
}

// The driver limits a kernel's time on a card that drives a display. /dev/dxg is WSL2's way to Windows'
// driver.
static bool find_desktop(Gpu *gpu, Error *error) {
    int limits_kernels = 0;
    if (!gpu_check(cudaDeviceGetAttribute(&limits_kernels, cudaDevAttrKernelExecTimeout, gpu->index),
                   "describing itself", error))
        return false;
    gpu->device.info.desktop = access("/dev/dxg", F_OK) == 0 ? DESKTOP_WSL2
                               : limits_kernels              ? DESKTOP_DISPLAY
                                                             : DESKTOP_NONE;
    return true;
}

static void warn_of_old_toolkit(const Gpu *gpu) {
    int version = 0;
    if (gpu->device.info.compute_capability < FIRST_BLACKWELL_CAPABILITY ||
        cudaRuntimeGetVersion(&version) != cudaSuccess || version >= FIRST_BLACKWELL_CUDA)
        return;
    char *message =
        string_format("dit was built with CUDA %d.%d, which is older than the %s, so it starts and "
                      "runs slower than it could; build with CUDA 12.8 or later",
                      version / 1000, version % 1000 / 10, gpu->device.info.name);
    gpu->notice(message);
    free(message);
}

static bool probe(Gpu *gpu, int index, int64_t *context_bytes, Error *error) {
    struct cudaDeviceProp properties;
    if (!gpu_check(cudaGetDeviceProperties(&properties, index), "describing itself", error))
        return false;
    DeviceInfo *info = &gpu->device.info;
    info->kind = DEVICE_CUDA;
    snprintf(info->name, sizeof info->name, "%.*s", (int)sizeof info->name - 1, properties.name);
    info->compute_capability = properties.major * 10 + properties.minor;
    info->has_bf16 = info->compute_capability >= FIRST_BF16_CAPABILITY;
    info->total_bytes = (int64_t)properties.totalGlobalMem;
    if (info->compute_capability < OLDEST_CAPABILITY)
        return fail(error,
                    "the %s has compute capability %d.%d, and dit needs 7.5 (Turing) or later; choose "
                    "another GPU with --device cuda:N, or use --device cpu",
                    info->name, properties.major, properties.minor);
    gpu->multiprocessors = properties.multiProcessorCount;
    int64_t threads = (int64_t)properties.multiProcessorCount * properties.maxThreadsPerMultiProcessor;
    *context_bytes = context_table_bytes + threads * thread_stack_bytes;
    warn_of_old_toolkit(gpu);
    return find_desktop(gpu, error);
}

static bool start_context(Gpu *gpu, int index, Error *error) {
    if (!gpu_check(cudaSetDevice(index), "starting", error))
        return false;
    for (Stream stream = 0; stream < STREAM_COUNT; stream++)
        if (!gpu_check(cudaStreamCreateWithFlags(&gpu->streams[stream], cudaStreamNonBlocking), "starting",
                       error))
            return false;
    return true;
}

static bool measure_free(int64_t *bytes, Error *error) {
    size_t free_bytes = 0, total_bytes = 0;
    cudaError_t result = cudaMemGetInfo(&free_bytes, &total_bytes);
    *bytes = (int64_t)free_bytes;
    return gpu_check(result, "reporting its memory", error);
}

// The runtime cannot say who holds what was in use when the context appeared. Whatever the context's true
// size, free_bytes - driver_bytes leaves the growth and the spare of what is free now.
static void account_for_driver(Gpu *gpu, int64_t context_bytes, int64_t free_at_start_bytes) {
    DeviceInfo *info = &gpu->device.info;
    // It cannot be more than all that was in use then.
    context_bytes = min_i64(context_bytes, info->total_bytes - free_at_start_bytes);
    int64_t library_bytes = max_i64(0, free_at_start_bytes - gpu->free_at_open_bytes);
    gpu->held_at_open_bytes =
        min_i64(context_bytes + library_bytes, info->total_bytes - gpu->free_at_open_bytes);
    info->free_bytes = max_i64(gpu->free_at_open_bytes + gpu->held_at_open_bytes - spare_bytes, 0);
    info->driver_bytes = context_bytes + max_i64(library_bytes, library_start_bytes) + library_growth_bytes;
}

bool dit_cuda_open(int index, CudaNotice notice, Device **device, Error *error) {
    Gpu *gpu = NEW(Gpu, 1);
    gpu->device.api = &gpu_api;
    for (OpKind kind = 0; kind < OP_COUNT; kind++)
        gpu->device.ops[kind] = dispatch_op;
    gpu->index = index;
    gpu->notice = notice;
    gpu->portable = flag_is_set("DIT_CUDA_PORTABLE");
    gpu->checks_every_op = flag_is_set("DIT_SYNC");

    int64_t context_bytes, free_at_start_bytes;
    bool ok = probe(gpu, index, &context_bytes, error) && start_context(gpu, index, error) &&
              measure_free(&free_at_start_bytes, error) && inspect_open(gpu, error) &&
              gpu_lora_open(gpu, error) && blas_open(gpu, error) && self_check(gpu, error) &&
              measure_free(&gpu->free_at_open_bytes, error);
    if (!ok) {
        gpu_api.close(&gpu->device);
        return false;
    }
    gpu->self_checked = true;
    account_for_driver(gpu, context_bytes, free_at_start_bytes);
    *device = &gpu->device;
    return true;
}

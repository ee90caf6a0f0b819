#include "kernels/cuda/api.h"

#include "base/memory.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/dispatch.h"
#include "kernels/cuda/dnn.h"
#include "kernels/cuda/fallback.h"
#include "kernels/cuda/link.h"

static int64_t allocated_bytes(const Gpu *gpu) {
    int64_t bytes = 0;
    for (int64_t i = 0; i < gpu->allocation_count; i++)
        bytes += gpu->allocations[i].bytes;
    return bytes;
}

static bool allocate(Device *device, int64_t bytes, void **memory, Error *error) {
    Gpu *gpu = (Gpu *)device;
    *memory = NULL;
    cudaError_t result = cudaMalloc(memory, (size_t)max_i64(bytes, 1));
    if (result == cudaErrorMemoryAllocation) {
        int64_t needed = bytes + allocated_bytes(gpu) + device->info.driver_bytes;
        if (needed > device->info.total_bytes)
            return fail(error, "the run needs %lld MiB, and the %s has %lld MiB; lower --memory-budget",
                        (long long)divide_up(needed, MIB), device->info.name,
                        (long long)(device->info.total_bytes / MIB));
    }
    if (!gpu_check(result, "allocating the run's memory", error))
        return false;
    APPEND(gpu->allocations, gpu->allocation_count, (Allocation){*memory, bytes});
    return true;
}

static void release(Device *device, void *memory) {
    Gpu *gpu = (Gpu *)device;
    if (!memory)
        return;
    for (int64_t i = 0; i < gpu->allocation_count; i++)
        if (gpu->allocations[i].memory == memory)
            gpu->allocations[i] = (Allocation){0};
    cudaFree(memory);
}

// Drivers refuse with several errors, cudaErrorInvalidValue among them. If the GPU itself has failed, the
// next call reports it.
static bool allocate_pinned(Device *device, int64_t bytes, void **memory, Error *error) {
    cudaError_t result = cudaMallocHost(memory, (size_t)max_i64(bytes, 1));
    if (result == cudaSuccess)
        return true;
    *memory = NULL;
    error_set(
        error, STATUS_TRY_AGAIN,
        "the system would not pin %lld MiB of host memory for copies to the GPU (%s); free some memory, "
        "or raise the limit of this container or job",
        (long long)divide_up(bytes, MIB), cudaGetErrorString(result));
    gpu_record_fallback((Gpu *)device, error->message);
    return false;
}

static void release_pinned(Device *device, void *memory) {
    (void)device;
    if (memory)
        cudaFreeHost(memory);
}

static cudaStream_t stream_of(Device *device, Stream stream) {
    return ((Gpu *)device)->streams[stream];
}

static bool upload(Device *device, Stream stream, void *to, const void *from, int64_t bytes, Error *error) {
    return gpu_check(
        cudaMemcpyAsync(to, from, (size_t)bytes, cudaMemcpyHostToDevice, stream_of(device, stream)),
        "copying to it", error);
}

static bool download(Device *device, Stream stream, void *to, const void *from, int64_t bytes, Error *error) {
    return gpu_check(
        cudaMemcpyAsync(to, from, (size_t)bytes, cudaMemcpyDeviceToHost, stream_of(device, stream)),
        "copying from it", error);
}

// A waiting host sleeps, and leaves its core to the threads that read files.
static bool event_create(Device *device, DeviceEvent **event, Error *error) {
    (void)device;
    cudaEvent_t created = NULL;
    cudaError_t result = cudaEventCreateWithFlags(&created, cudaEventDisableTiming | cudaEventBlockingSync);
    *event = (DeviceEvent *)created;
    return gpu_check(result, "creating an event", error);
}

static void event_destroy(Device *device, DeviceEvent *event) {
    (void)device;
    if (event)
        cudaEventDestroy((cudaEvent_t)event);
}

static bool event_record(Device *device, DeviceEvent *event, Stream stream, Error *error) {
    return gpu_check(cudaEventRecord((cudaEvent_t)event, stream_of(device, stream)), "recording an event",
                     error);
}

static bool stream_wait(Device *device, Stream stream, DeviceEvent *event, Error *error) {
    return gpu_check(cudaStreamWaitEvent(stream_of(device, stream), (cudaEvent_t)event, 0),
                     "ordering its streams", error);
}

static bool host_wait(Device *device, DeviceEvent *event, Error *error) {
    (void)device;
    return gpu_check(cudaEventSynchronize((cudaEvent_t)event), "running queued work", error);
}

static bool synchronize(Device *device, Error *error) {
    return gpu_synchronize((Gpu *)device, error);
}

// The runtime reports only the whole card, so a process that came later is counted as this one.
static int64_t used_bytes(Device *device) {
    Gpu *gpu = (Gpu *)device;
    int64_t growth = allocated_bytes(gpu);
    size_t free_bytes, total_bytes;
    if (cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess)
        growth = max_i64(growth, gpu->free_at_open_bytes - (int64_t)free_bytes);
    return gpu->held_at_open_bytes + growth;
}

static void close_gpu(Device *device) {
    Gpu *gpu = (Gpu *)device;
    link_close(gpu);
    for (Stream stream = 0; stream < STREAM_COUNT; stream++)
        if (gpu->streams[stream])
            cudaStreamSynchronize(gpu->streams[stream]);
    gpu_attention_close(gpu->attention);
    dnn_close(gpu);
    blas_close(gpu->blas);
    table_clear(&gpu->int8_choices);
    table_clear(&gpu->lora_verdicts);
    release(device, gpu->findings);
    release(device, gpu->join_counters);
    for (Stream stream = 0; stream < STREAM_COUNT; stream++)
        if (gpu->streams[stream])
            cudaStreamDestroy(gpu->streams[stream]);
    gpu_forget_fallbacks(gpu);
    free(gpu->allocations);
    free(gpu);
}

const DeviceApi gpu_api = {
    .allocate = allocate,
    .release = release,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .upload = upload,
    .download = download,
    .connect = link_connect,
    .check_link = link_find_failure,
    .collective = link_collective,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .stream_wait = stream_wait,
    .host_wait = host_wait,
    .synchronize = synchronize,
    .warm_up = dispatch_warm_up,
    .count_compilations = gpu_attention_count_plans,
    .finish_warm_up = dispatch_finish_warm_up,
    .lacks_cudnn = gpu_attention_lacks_cudnn,
    .used_bytes = used_bytes,
    .close = close_gpu,
};

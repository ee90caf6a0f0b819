// The state of an open GPU and the CUDA runtime's errors, shared by the files of the module.
#pragma once

#include "kernels/cuda/module.h"
#include "kernels/cuda/table.h"

#include <cuda_runtime_api.h>

typedef struct {
    void *memory;
    int64_t bytes;
} Allocation;

typedef struct {
    Device device;
    int index; // among the visible GPUs
    int multiprocessors;
    cudaStream_t streams[STREAM_COUNT];
    CudaNotice notice;
    bool portable;        // DIT_CUDA_PORTABLE
    bool checks_every_op; // DIT_SYNC
    bool self_checked;    // the self-check is over
    bool general_kernels; // the element-wise kernels' fast cases failed it
    // So did these ops' kernels.
    bool fp8_is_wrong, int8_is_wrong, lora_is_wrong;

    Allocation *allocations; // released ones are NULL
    int64_t allocation_count;
    int64_t held_at_open_bytes, free_at_open_bytes;

    char **warned; // the kinds of fallback that the user has been told of
    int64_t warned_count;

    struct Findings *findings;          // on the device, for inspect.cu
    struct JoinCounters *join_counters; // on the device, for partial_sums.cuh
    struct Blas *blas;
    Table int8_choices, lora_verdicts;
    struct DnnLibrary *cudnn;           // NULL until a call suits it
    struct Dnn *dnn;                    // NULL until the first convolution
    struct AttentionChoices *attention; // NULL until the first fused attention
    struct Link *link;                  // NULL unless it has connected to other ranks
} Gpu;

// Blackwell needs a toolkit and a run-time compiler of CUDA 12.8 or later.
enum { FIRST_BLACKWELL_CAPABILITY = 100, FIRST_BLACKWELL_CUDA = 12080 };

// For messages about a cuDNN that is missing or unfit.
#define DNN_REMEDY \
    "For cuDNN 9.16 or later, run make cudnn, install dit again, and keep any other out of LD_LIBRARY_PATH"
#define DNN_NOT_BUILT "dit was built without cuDNN"

// Turns a failure of the CUDA runtime into an error. `doing` completes "the GPU failed while ...".
bool gpu_check(cudaError_t result, const char *doing, Error *error);
// For a failure to get memory that the driver or a library needs for itself.
bool gpu_fail_full(const char *doing, Error *error);
// Waits for both streams.
bool gpu_synchronize(Gpu *gpu, Error *error);

static inline Matrix workspace_matrix(const OpCall *call, int64_t offset, DType type, int64_t rows,
                                      int64_t cols) {
    Matrix m = {(char *)call->workspace + offset, type, rows, cols, cols};
    return m;
}

// The simulated card and its faults, read once from the environment. docs/dev/simulator.md lists the
// variables.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *id, *name;
    int compute_capability; // 90 for sm_90
    int multiprocessors, multiprocessor_threads;
    int64_t total_mib, context_mib;
} SimCard;

typedef enum { ORDER_LATE, ORDER_COPIES_FIRST, ORDER_KERNELS_FIRST } SimStreamOrder;

typedef enum {
    FAULT_NO_DRIVER,
    FAULT_OLD_DRIVER,
    FAULT_MISMATCHED_DRIVER,
    FAULT_NO_DEVICE,
    FAULT_NO_KERNEL_IMAGE,
    FAULT_OLD_TOOLKIT,
    FAULT_WSL2,
    FAULT_DISPLAY,
    FAULT_NO_PINNED_MEMORY,
    FAULT_INVALID_PINNING,
    FAULT_NO_CUBLASLT,
    FAULT_NO_CUDNN,
    FAULT_OLD_CUDNN,
    FAULT_OLDEST_CUDNN,
    FAULT_MISMATCHED_CUDNN,
    FAULT_CUBLAS_BESIDE_CUDNN,
    FAULT_NO_NVRTC,
    FAULT_NO_CUDNN_ENGINE,
    FAULT_GREEDY_CUDNN,
    FAULT_NO_NCCL,
    FAULT_HUNG_NCCL,
    FAULT_LOST_LINK,
    FAULT_WRONG_NCCL,
    FAULT_WRONG_KERNEL,
    FAULT_WRONG_RING,
    FAULT_WRONG_CUBLASLT,
    FAULT_WRONG_CUBLAS,
    FAULT_WRONG_CUDNN,
    FAULT_UNMASKED_CUDNN,
    FAULT_LEAKY_CUDNN,
    FAULT_SKIP_WAITS_FOR_COPIES,
    FAULT_SKIP_WAITS_FOR_KERNELS,
    FAULT_SKIP_HOST_WAITS_FOR_COPIES,
    FAULT_SKIP_HOST_WAITS_FOR_KERNELS,
    FAULT_COUNT
} SimFault;

typedef struct {
    const SimCard *card;
    int gpu_count;
    bool arithmetic;
    bool reverse_threads;
    SimStreamOrder stream_order;
    int64_t held_bytes;          // by another process
    const char *skipped_barrier; // FILE:LINE, or NULL
    const char *report_path;     // or NULL
    const char *ops_path;        // or NULL
    bool faults[FAULT_COUNT];
} SimSettings;

// Stops the process when a variable has a value that it does not know.
const SimSettings *sim_settings(void);

static inline bool sim_fault(SimFault fault) {
    return sim_settings()->faults[fault];
}

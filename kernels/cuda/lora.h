// A LoRA's thin ops, for the calls that lora_has_kernel accepts.
#pragma once

#include "kernels/cuda/kernels.h"

// Where the blocks of a launch meet (partial_sums.cuh). All are zero between launches.
typedef struct JoinCounters {
    unsigned started, finished, passed;
} JoinCounters;

bool gpu_lora_open(Gpu *gpu, Error *error);
// `lowered` runs in place of a kernel where an address is not aligned, or the kernel proves wrong.
bool gpu_lora(Gpu *gpu, const OpCall *call, bool warming, GpuLibraryOp *lowered, Error *error);

// lora_up.cu, and lora_dropout.cu for the other two ops.
GpuOp gpu_lora_up_backward, gpu_lora_dropout;

#include "kernels/cuda/lora.h"

#include "kernels/cuda/fallback.h"

bool gpu_lora_open(Gpu *gpu, Error *error) {
    return gpu_check(cudaMalloc((void **)&gpu->join_counters, sizeof(JoinCounters)), "starting", error) &&
           gpu_check(
               cudaMemsetAsync(gpu->join_counters, 0, sizeof(JoinCounters), gpu->streams[STREAM_COMPUTE]),
               "starting", error);
}

static bool are_aligned(const Matrix *matrices, int count) {
    for (const Matrix *m = matrices; m < matrices + count; m++)
        if (m->rows && m->type != DTYPE_I32 && (uintptr_t)m->data % 16 != 0)
            return false;
    return true;
}

bool gpu_lora(Gpu *gpu, const OpCall *call, bool warming, Error *error) {
    bool aligned = are_aligned(call->in, OP_MAX_INPUTS) && are_aligned(call->out, OP_MAX_OUTPUTS);
    if (warming && !aligned && !gpu->portable)
        gpu_record_fallback(gpu, "a LoRA's thin products run one by one, since an operand is not aligned");
    if (!aligned || gpu->portable)
        return gpu_lowered(gpu, call, warming, error);
    GpuOp *kernel = call->kind == OP_LORA_UP_BACKWARD ? gpu_lora_up_backward : gpu_lora_dropout;
    return warming || kernel(gpu, call, error);
}

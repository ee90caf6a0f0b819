#include "kernels/cuda/lora.h"

#include "kernels/cuda/fallback.h"
#include "kernels/cuda/inspect.h"
#include "kernels/lowering.h"

typedef enum { UNTRIED, RIGHT, WRONG } Verdict;

static bool clear_counters(Gpu *gpu, Error *error) {
    return gpu_check(
        cudaMemsetAsync(gpu->join_counters, 0, sizeof(JoinCounters), gpu->streams[STREAM_COMPUTE]),
        "starting", error);
}

bool gpu_lora_open(Gpu *gpu, Error *error) {
    return gpu_check(cudaMalloc((void **)&gpu->join_counters, sizeof(JoinCounters)), "starting", error) &&
           clear_counters(gpu, error);
}

static bool are_aligned(const Matrix *matrices, int count) {
    for (const Matrix *m = matrices; m < matrices + count; m++)
        if (m->rows && m->type != DTYPE_I32 && (uintptr_t)m->data % 16 != 0)
            return false;
    return true;
}

static bool run_kernel(Gpu *gpu, const OpCall *call, Error *error) {
    return (call->kind == OP_LORA_UP_BACKWARD ? gpu_lora_up_backward : gpu_lora_dropout)(gpu, call, error);
}

static Verdict *verdict_of(Gpu *gpu, const OpCall *call) {
    const Matrix *x = &call->in[0];
    const LoraParams *p = &call->params.lora;
    TableKey key = {{call->kind, x->type, x->rows, x->cols}};
    for (int i = 0; i < p->count; i++) {
        key.words[4 + 2 * i] = p->segments[i].cols;
        key.words[5 + 2 * i] = p->segments[i].rank;
    }
    return table_value(&gpu->lora_verdicts, &key, sizeof(Verdict));
}

// The self-check's shapes never wrap a kernel's ring, nor fill the card with blocks. So each real shape has a
// trial too: with nothing dropped, the kernel must give every product that the op lowers to.
static bool trial(Gpu *gpu, OpCall call, Verdict *verdict, Error *error) {
    call.params.lora.dropout = 0;
    OpCall without_keys = call;
    if (call.kind != OP_LORA_UP_BACKWARD)
        without_keys.in[call.kind == OP_LORA_DOWN ? 2 : 3] = (Matrix){0};
    Lowered lowered = lower_op(&without_keys);
    bool right = true;
    for (int i = 0; right && i < lowered.count; i++) {
        Product product = gemm_product(&lowered.steps[i]);
        if (!inspect_prepare_product(gpu, &product, error) || !run_kernel(gpu, &call, error) ||
            !inspect_compare(gpu, &product.out, &right, error))
            return false;
    }
    *verdict = right ? RIGHT : WRONG;
    if (right)
        return true;
    gpu_fall_back(gpu, "",
                  "dit's %s kernel gives wrong values for %lld x %lld; cuBLASLt takes it, which is slower",
                  op_name(call.kind), (long long)call.in[0].rows, (long long)call.in[0].cols);
    return clear_counters(gpu, error); // other shapes' launches share them
}

bool gpu_lora(Gpu *gpu, const OpCall *call, bool warming, GpuLibraryOp *lowered, Error *error) {
    if (gpu->portable || gpu->lora_is_wrong)
        return lowered(gpu, call, warming, error);
    if (!are_aligned(call->in, OP_MAX_INPUTS) || !are_aligned(call->out, OP_MAX_OUTPUTS)) {
        if (warming)
            gpu_record_fallback(gpu,
                                "a LoRA's thin products run one by one, since an operand is not aligned");
        return lowered(gpu, call, warming, error);
    }
    Verdict *verdict = verdict_of(gpu, call);
    if (warming && gpu->self_checked && *verdict == UNTRIED && !trial(gpu, *call, verdict, error))
        return false;
    if (*verdict == WRONG)
        return lowered(gpu, call, warming, error);
    return warming || run_kernel(gpu, call, error);
}

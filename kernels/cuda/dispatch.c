#include "kernels/cuda/dispatch.h"

#include "kernels/cuda/attention.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/conv.h"
#include "kernels/cuda/fp8.h"
#include "kernels/cuda/inspect.h"
#include "kernels/cuda/int8.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/kronecker.h"
#include "kernels/cuda/lora.h"
#include "kernels/cuda/quantized.h"
#include "kernels/cuda/totals.h"
#include "kernels/cuda/workspace.h"
#include "kernels/lowering.h"

#include <assert.h>

static bool gpu_gemm(Gpu *gpu, const OpCall *call, bool warming, Error *error) {
    Product product = gemm_product(call);
    product.sums = workspace_matrix(call, 0, DTYPE_F32, gemm_sums_rows(call), product.out.cols);
    return warming ? blas_warm_up(gpu, &product, error)
                   : gpu_fill_margins(gpu, call, error) && blas_multiply(gpu, &product, error);
}

static GpuLibraryOp gpu_lowered;

static bool gpu_lora_or_lowered(Gpu *gpu, const OpCall *call, bool warming, Error *error) {
    return gpu_lora(gpu, call, warming, gpu_lowered, error);
}

// Only these need a warm-up: the self-check has run every other kernel.
static GpuLibraryOp *const library_ops[OP_COUNT] = {
    [OP_GEMM] = gpu_gemm,
    [OP_QUANTIZED_GEMM] = gpu_quantized_gemm,
    [OP_INT8_GEMM] = gpu_int8_gemm,
    [OP_ATTENTION] = gpu_attention,
    [OP_ATTENTION_BACKWARD] = gpu_attention,
    [OP_CONV] = gpu_conv,
    [OP_KRONECKER] = gpu_kronecker,
    [OP_KRONECKER_GRADIENT] = gpu_kronecker,
    [OP_LORA_DOWN] = gpu_lora_or_lowered,
    [OP_LORA_UP_BACKWARD] = gpu_lora_or_lowered,
    [OP_LORA_DOWN_BACKWARD] = gpu_lora_or_lowered,
};

static GpuOp *const kernel_ops[OP_COUNT] = {
    [OP_ZERO] = gpu_zero,
    [OP_GATED_ADD] = gpu_gated_add,
    [OP_ACTIVATION] = gpu_activation,
    [OP_ACTIVATION_BACKWARD] = gpu_activation_backward,
    [OP_NORM] = gpu_norm,
    [OP_NORM_BACKWARD] = gpu_norm_backward,
    [OP_QK_ROPE] = gpu_qk_rope,
    [OP_QK_ROPE_BACKWARD] = gpu_qk_rope_backward,
    [OP_QK_WEIGHT_BACKWARD] = gpu_qk_weight_backward,
    [OP_COLUMN_SUM] = gpu_column_sum,
    [OP_DROPOUT] = gpu_dropout,
    [OP_DORA_NORM] = gpu_dora_norm,
    [OP_GATHER] = gpu_gather,
    [OP_GROUP_MOMENTS] = gpu_group_moments,
    [OP_GROUP_NORM] = gpu_group_norm,
    [OP_UPSAMPLE] = gpu_upsample,
    [OP_SQUARED_ERROR] = gpu_squared_error,
    [OP_SQUARED_ERROR_BACKWARD] = gpu_squared_error_backward,
    [OP_GRADIENT_NORM] = gpu_gradient_norm,
    [OP_ADAMW] = gpu_adamw,
    [OP_ADAMW8] = gpu_adamw8,
    [OP_ADAFACTOR] = gpu_adafactor,
    [OP_PRODIGY_ESTIMATE] = gpu_prodigy_estimate,
    [OP_PRODIGY_STEP] = gpu_prodigy_step,
    [OP_CLIP_VALUES] = gpu_clip_values,
    [OP_AVERAGE] = gpu_average,
    [OP_LOSS_SCALE] = gpu_loss_scale,
};

static bool run_or_warm_up(Gpu *gpu, const OpCall *call, bool warming, Error *error) {
    GpuLibraryOp *op = cuda_lowers(call)                    ? gpu_lowered
                       : fp8_suits(&gpu->device.info, call) ? gpu_fp8_gemm
                                                            : library_ops[call->kind];
    return op ? op(gpu, call, warming, error) : warming || kernel_ops[call->kind](gpu, call, error);
}

// Runs the steps of kernels/lowering.h, in a workspace of lowered_workspace_bytes.
static bool gpu_lowered(Gpu *gpu, const OpCall *call, bool warming, Error *error) {
    Lowered lowered = lower_op(call);
    for (int i = 0; i < lowered.count; i++)
        if (!run_or_warm_up(gpu, &lowered.steps[i], warming, error))
            return false;
    return true;
}

static bool check_outputs(Gpu *gpu, const OpCall *call, Error *error) {
    for (int i = 0; i < OP_MAX_OUTPUTS; i++) {
        const Matrix *out = &call->out[i];
        bool finite = true;
        if (out->rows && dtype_is_floating(out->type) && !inspect_finite(gpu, out, &finite, error))
            return false;
        if (!finite)
            return fail(error,
                        "output %d (%lld x %lld) holds a value that is not finite; check the weights and "
                        "data that reach this op, or lower the learning rate",
                        i, (long long)out->rows, (long long)out->cols);
    }
    return true;
}

bool dispatch_op(Device *device, const OpCall *call, Error *error) {
    Gpu *gpu = (Gpu *)device;
    assert(call->workspace_bytes >= cuda_workspace_bytes(&device->info, call));
    if (run_or_warm_up(gpu, call, false, error) && (!gpu->checks_every_op || check_outputs(gpu, call, error)))
        return true;
    return fail_within(error, "%s", op_name(call->kind));
}

bool dispatch_warm_up(Device *device, const OpCall *call, Error *error) {
    if (run_or_warm_up((Gpu *)device, call, true, error))
        return true;
    return fail_within(error, "warming up %s", op_name(call->kind));
}

bool dispatch_finish_warm_up(Device *device, Error *error) {
    return gpu_attention_finish_warm_up((Gpu *)device, error);
}

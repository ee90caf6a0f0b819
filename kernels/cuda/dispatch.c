#include "kernels/cuda/dispatch.h"

#include "kernels/cuda/attention.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/conv.h"
#include "kernels/cuda/inspect.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/quantized.h"
#include "kernels/cuda/workspace.h"

#include <assert.h>

static Product gemm_product(const OpCall *call) {
    Product product = {call->in[0], call->in[1], call->in[2], call->out[0], call->params.gemm, .count = 1};
    product.sums = workspace_matrix(call, 0, DTYPE_F32, gemm_sums_rows(call), product.out.cols);
    return product;
}

static bool gpu_gemm(Gpu *gpu, const OpCall *call, Error *error) {
    Product product = gemm_product(call);
    return blas_multiply(gpu, &product, error);
}

static bool gpu_gemm_warm_up(Gpu *gpu, const OpCall *call, Error *error) {
    Product product = gemm_product(call);
    return blas_warm_up(gpu, &product, error);
}

// Only library calls and fused attention need a warm-up: the self-check has run every other kernel.
static const struct {
    GpuOp *run, *warm_up;
} ops[OP_COUNT] = {
    [OP_GEMM] = {gpu_gemm, gpu_gemm_warm_up},
    [OP_QUANTIZED_GEMM] = {gpu_quantized_gemm, gpu_quantized_gemm_warm_up},
    [OP_INT8_GEMM] = {gpu_int8_gemm, gpu_int8_gemm_warm_up},
    [OP_ZERO] = {gpu_zero, NULL},
    [OP_GATED_ADD] = {gpu_gated_add, NULL},
    [OP_ACTIVATION] = {gpu_activation, NULL},
    [OP_ACTIVATION_BACKWARD] = {gpu_activation_backward, NULL},
    [OP_NORM] = {gpu_norm, NULL},
    [OP_NORM_BACKWARD] = {gpu_norm_backward, NULL},
    [OP_QK_ROPE] = {gpu_qk_rope, NULL},
    [OP_QK_ROPE_BACKWARD] = {gpu_qk_rope_backward, NULL},
    [OP_QK_WEIGHT_BACKWARD] = {gpu_qk_weight_backward, NULL},
    [OP_COLUMN_SUM] = {gpu_column_sum, NULL},
    [OP_DROPOUT] = {gpu_dropout, NULL},
    [OP_DORA_NORM] = {gpu_dora_norm, NULL},
    [OP_ATTENTION] = {gpu_attention, gpu_attention_warm_up},
    [OP_ATTENTION_BACKWARD] = {gpu_attention, gpu_attention_warm_up},
    [OP_GATHER] = {gpu_gather, NULL},
    [OP_CONV] = {gpu_conv, gpu_conv_warm_up},
    [OP_GROUP_MOMENTS] = {gpu_group_moments, NULL},
    [OP_GROUP_NORM] = {gpu_group_norm, NULL},
    [OP_UPSAMPLE] = {gpu_upsample, NULL},
    [OP_SQUARED_ERROR] = {gpu_squared_error, NULL},
    [OP_SQUARED_ERROR_BACKWARD] = {gpu_squared_error_backward, NULL},
    [OP_GRADIENT_NORM] = {gpu_gradient_norm, NULL},
    [OP_ADAMW] = {gpu_adamw, NULL},
    [OP_ADAMW8] = {gpu_adamw8, NULL},
    [OP_ADAFACTOR] = {gpu_adafactor, NULL},
    [OP_PRODIGY_ESTIMATE] = {gpu_prodigy_estimate, NULL},
    [OP_PRODIGY_STEP] = {gpu_prodigy_step, NULL},
    [OP_CLIP_VALUES] = {gpu_clip_values, NULL},
    [OP_AVERAGE] = {gpu_average, NULL},
    [OP_LOSS_SCALE] = {gpu_loss_scale, NULL},
};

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
    if (ops[call->kind].run(gpu, call, error) && (!gpu->watchful || check_outputs(gpu, call, error)))
        return true;
    return fail_within(error, "%s", op_name(call->kind));
}

bool dispatch_warm_up(Device *device, const OpCall *call, Error *error) {
    GpuOp *warm_up = ops[call->kind].warm_up;
    if (!warm_up || warm_up((Gpu *)device, call, error))
        return true;
    return fail_within(error, "warming up %s", op_name(call->kind));
}

bool dispatch_finish_warm_up(Device *device, Error *error) {
    return gpu_attention_finish_warm_up((Gpu *)device, error);
}

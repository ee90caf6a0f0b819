#include "kernels/ops.h"

const char *op_name(OpKind kind) {
    static const char *const names[OP_COUNT] = {
        [OP_GEMM] = "gemm",
        [OP_QUANTIZED_GEMM] = "quantized_gemm",
        [OP_INT8_GEMM] = "int8_gemm",
        [OP_ZERO] = "zero",
        [OP_GATED_ADD] = "gated_add",
        [OP_ACTIVATION] = "activation",
        [OP_ACTIVATION_BACKWARD] = "activation_backward",
        [OP_NORM] = "norm",
        [OP_NORM_BACKWARD] = "norm_backward",
        [OP_QK_ROPE] = "qk_rope",
        [OP_QK_ROPE_BACKWARD] = "qk_rope_backward",
        [OP_QK_WEIGHT_BACKWARD] = "qk_weight_backward",
        [OP_COLUMN_SUM] = "column_sum",
        [OP_DROPOUT] = "dropout",
        [OP_DORA_NORM] = "dora_norm",
        [OP_ATTENTION] = "attention",
        [OP_ATTENTION_BACKWARD] = "attention_backward",
        [OP_GATHER] = "gather",
        [OP_CONV] = "conv",
        [OP_GROUP_MOMENTS] = "group_moments",
        [OP_GROUP_NORM] = "group_norm",
        [OP_UPSAMPLE] = "upsample",
        [OP_SQUARED_ERROR] = "squared_error",
        [OP_SQUARED_ERROR_BACKWARD] = "squared_error_backward",
        [OP_GRADIENT_NORM] = "gradient_norm",
        [OP_ADAMW] = "adamw",
        [OP_ADAMW8] = "adamw8",
        [OP_ADAFACTOR] = "adafactor",
        [OP_PRODIGY_ESTIMATE] = "prodigy_estimate",
        [OP_PRODIGY_STEP] = "prodigy_step",
        [OP_CLIP_VALUES] = "clip_values",
        [OP_AVERAGE] = "average",
        [OP_LOSS_SCALE] = "loss_scale",
    };
    return names[kind];
}

static bool is_quantized(OpKind kind) {
    return kind == OP_QUANTIZED_GEMM || kind == OP_INT8_GEMM;
}

bool op_multiplies(OpKind kind) {
    return kind == OP_GEMM || is_quantized(kind) || kind == OP_ATTENTION || kind == OP_ATTENTION_BACKWARD ||
           kind == OP_CONV;
}

double op_flops(const OpCall *call) {
    const Matrix *in = call->in;
    double outputs = (double)call->out[0].rows * (double)call->out[0].cols;
    switch (call->kind) {
    case OP_GEMM:
        return 2 * outputs * (double)(call->params.gemm.transpose_a ? in[0].rows : in[0].cols);
    case OP_QUANTIZED_GEMM:
    case OP_INT8_GEMM:
        return 2 * outputs * (double)in[0].cols;
    case OP_CONV:
        return 2 * outputs * (double)in[1].cols;
    case OP_ATTENTION:
        return 4 * outputs * (double)in[0].rows / (double)call->params.attention.batch;
    case OP_ATTENTION_BACKWARD:
        return 8 * outputs * (double)in[0].rows / (double)call->params.attention.batch;
    default:
        return 0;
    }
}

bool op_updates_outputs(const OpCall *call) {
    return call->kind >= OP_ADAMW || (call->kind == OP_GEMM && call->params.gemm.accumulate) ||
           (is_quantized(call->kind) && call->params.quantized.accumulate) ||
           (call->kind == OP_COLUMN_SUM && call->params.accumulate);
}

static int64_t matrix_bytes(const Matrix *matrices, int count) {
    int64_t bytes = 0;
    for (int i = 0; i < count; i++)
        bytes += matrices[i].rows * matrices[i].cols * dtype_bytes(matrices[i].type);
    return bytes;
}

int64_t op_bytes(const OpCall *call) {
    return matrix_bytes(call->in, OP_MAX_INPUTS) +
           (op_updates_outputs(call) ? 2 : 1) * matrix_bytes(call->out, OP_MAX_OUTPUTS);
}

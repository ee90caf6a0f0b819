#include "kernels/ops.h"

const char *op_name(OpKind kind) {
    static const char *const names[OP_COUNT] = {
        [OP_GEMM] = "gemm",
        [OP_QUANTIZED_GEMM] = "quantized_gemm",
        [OP_INT8_GEMM] = "int8_gemm",
        [OP_LORA_DOWN] = "lora_down",
        [OP_LORA_UP_BACKWARD] = "lora_up_backward",
        [OP_LORA_DOWN_BACKWARD] = "lora_down_backward",
        [OP_KRONECKER] = "kronecker",
        [OP_KRONECKER_GRADIENT] = "kronecker_gradient",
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

int op_unfused(const OpCall *call, OpCall parts[2]) {
    const Matrix *in = call->in, *out = call->out;
    if (call->kind == OP_NORM && out[1].rows) {
        parts[0] = (OpCall){OP_GATED_ADD, .in = {in[0], in[3], in[4]}, .out = {out[1]}};
        parts[1] = (OpCall){OP_NORM, call->params, .in = {out[1], in[1], in[2]}, .out = {out[0]}};
        return 2;
    }
    if (call->kind == OP_NORM_BACKWARD && out[1].rows) {
        parts[0] =
            (OpCall){OP_NORM_BACKWARD, call->params, .in = {in[0], in[1], in[2], in[3]}, .out = {out[0]}};
        parts[1] = (OpCall){OP_GATED_ADD, .in = {[1] = out[0], [2] = in[4]}, .out = {out[1]}};
        return 2;
    }
    parts[0] = *call;
    return 1;
}

bool op_multiplies(OpKind kind) {
    return kind == OP_GEMM || is_quantized(kind) || kind == OP_ATTENTION || kind == OP_ATTENTION_BACKWARD ||
           kind == OP_CONV || op_is_lora(kind) || op_is_kronecker(kind);
}

// Of one product of each segment's columns and ranks.
static double segment_flops(const OpCall *call) {
    const LoraParams *p = &call->params.lora;
    double flops = 0;
    for (int i = 0; i < p->count; i++)
        flops += 2 * (double)call->in[0].rows * p->segments[i].cols * p->segments[i].rank;
    return flops;
}

double op_flops(const OpCall *call) {
    const Matrix *in = call->in;
    double outputs = (double)call->out[0].rows * (double)call->out[0].cols;
    switch (call->kind) {
    case OP_GEMM:
        return 2 * outputs * (double)(call->params.gemm.transpose_a ? in[0].rows : in[0].cols) +
               segment_flops(call);
    case OP_QUANTIZED_GEMM:
    case OP_INT8_GEMM:
        return 2 * outputs * (double)in[0].cols + segment_flops(call);
    case OP_LORA_DOWN:
        return 2 * outputs * (double)in[0].cols;
    case OP_LORA_UP_BACKWARD:
        return 2 * segment_flops(call);
    case OP_LORA_DOWN_BACKWARD:
        return (call->out[1].rows ? 4 : 2) * outputs * (double)in[0].rows;
    case OP_KRONECKER:
    case OP_KRONECKER_GRADIENT:
        return 2 * (double)(in[0].rows * kronecker_identity_size(call)) *
               (double)(kronecker_factor(call).rows * kronecker_factor(call).cols);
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

bool op_updates_output(const OpCall *call, int output) {
    if (call->kind == OP_LORA_UP_BACKWARD)
        return output > 0;
    if (call->kind == OP_LORA_DOWN_BACKWARD)
        return output == 0 || call->params.lora.accumulate;
    if (op_is_kronecker(call->kind))
        return call->kind == OP_KRONECKER_GRADIENT || call->params.kronecker.accumulate;
    if (call->kind == OP_ADAMW)
        return output < 4; // not the working copy
    return call->kind >= OP_ADAMW || (call->kind == OP_GEMM && call->params.gemm.accumulate) ||
           (is_quantized(call->kind) && call->params.quantized.accumulate) ||
           (call->kind == OP_COLUMN_SUM && call->params.accumulate);
}

int64_t op_bytes(const OpCall *call) {
    int64_t bytes = 0;
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        bytes += operand_bytes(call->in[i]);
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        bytes += (op_updates_output(call, i) ? 2 : 1) * operand_bytes(call->out[i]);
    return bytes;
}

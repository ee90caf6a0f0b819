#include "kernels/ops.h"

const char *op_name(OpKind kind) {
    static const char *const names[OP_COUNT] = {
        [OP_GEMM] = "gemm",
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
        [OP_AVERAGE] = "average",
    };
    return names[kind];
}

bool op_multiplies(OpKind kind) {
    return kind == OP_GEMM || kind == OP_ATTENTION || kind == OP_ATTENTION_BACKWARD || kind == OP_CONV;
}

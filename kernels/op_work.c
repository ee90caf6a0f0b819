#include "kernels/op_work.h"

enum { WIDEST_THIN_SIDE = 128 };

static bool is_thin(const OpCall *call) {
    const Matrix *a = &call->in[0], *out = &call->out[0];
    if (op_is_kronecker(call->kind))
        return kronecker_factor(call).rows <= WIDEST_THIN_SIDE ||
               kronecker_factor(call).cols <= WIDEST_THIN_SIDE;
    return a->rows <= WIDEST_THIN_SIDE || a->cols <= WIDEST_THIN_SIDE || out->cols <= WIDEST_THIN_SIDE;
}

static RateClass rate_of(const OpCall *call) {
    if (call->kind == OP_INT8_GEMM)
        return RATE_INT8;
    if (call->in[0].type == DTYPE_F32)
        return RATE_FP32;
    switch (call->kind) {
    case OP_ATTENTION:
        return RATE_ATTENTION;
    case OP_ATTENTION_BACKWARD:
        return RATE_ATTENTION_BACKWARD;
    default:
        return op_is_lora(call->kind) || is_thin(call) ? RATE_THIN : RATE_16_BIT;
    }
}

OpWork op_plain_work(const OpCall *call) {
    if (!op_multiplies(call->kind))
        return (OpWork){.elementwise_bytes = op_bytes(call)};
    int64_t bytes = op_bytes(call),
            adapter_bytes = op_is_lora(call->kind) || op_is_kronecker(call->kind) ? bytes : 0;
    for (int i = IN_TERM_LEFT; op_has_term(call) && i < OP_MAX_INPUTS; i++)
        adapter_bytes += operand_bytes(call->in[i]);
    return (OpWork){rate_of(call), op_flops(call), bytes - adapter_bytes, .adapter_bytes = adapter_bytes};
}

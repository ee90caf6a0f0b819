#include "kernels/cuda/totals.h"

#include "base/memory.h"
#include "kernels/cuda/fp8_layout.h"
#include "kernels/cuda/kronecker_layout.h"
#include "kernels/cuda/lora_layout.h"
#include "kernels/cuda/workspace.h"
#include "kernels/lowering.h"
#include "kernels/quantized.h"

bool folds_term(const OpCall *call) {
    enum { PACK_ELEMENTS = 8 };
    const LoraParams *p = &call->params.lora;
    bool folds = p->count && p->margin && (call->kind == OP_GEMM || call->kind == OP_QUANTIZED_GEMM);
    for (int i = 0; i < p->count; i++)
        folds = folds && p->segments[i].first_rank % PACK_ELEMENTS == 0;
    return folds;
}

// The kernels that finish an int8 product take the term's 16-bit ranks and columns four at a time.
static bool int8_adds_term(const OpCall *call) {
    const LoraParams *p = &call->params.lora;
    bool adds = call->in[IN_TERM_LEFT].type != DTYPE_F32;
    for (const Matrix *m = &call->in[IN_TERM_LEFT]; m < &call->in[IN_TERM_RIGHT + p->count]; m++)
        adds &= (uintptr_t)m->data % 8 == 0 && m->stride % 4 == 0;
    for (int i = 0; i < p->count; i++)
        adds &= (p->segments[i].rank | p->segments[i].first_col | p->segments[i].cols) % 4 == 0;
    return adds;
}

bool cuda_lowers(const OpCall *call) {
    if (call->kind == OP_INT8_GEMM && int8_adds_term(call))
        return false;
    return op_can_lower(call) && !lora_has_kernel(call) && (!folds_term(call) || product_is_in_fp8(call));
}

int64_t lowered_workspace_bytes(const DeviceInfo *info, const OpCall *call) {
    Lowered lowered = lower_op(call);
    int64_t most = 0;
    for (int i = 0; i < lowered.count; i++)
        most = max_i64(most, cuda_workspace_bytes(info, &lowered.steps[i]));
    return lowered.temporary_bytes + most;
}

static int64_t exact_bytes(const DeviceInfo *info, const OpCall *call) {
    if (cuda_lowers(call))
        return lowered_workspace_bytes(info, call);
    switch (call->kind) {
    case OP_GEMM:
        return gemm_sums_rows(call) * call->out[0].cols * 4;
    case OP_QUANTIZED_GEMM:
        return fp8_suits(info, call) ? fp8_layout(call).bytes : quantized_layout(call).bytes;
    case OP_INT8_GEMM:
        return int8_layout(call).bytes;
    case OP_ATTENTION:
    case OP_ATTENTION_BACKWARD:
        return max_i64(attention_layout(info, call).bytes, fused_attention_layout(info, call).bytes);
    case OP_LORA_DOWN:
    case OP_LORA_UP_BACKWARD:
    case OP_LORA_DOWN_BACKWARD:
        return max_i64(lora_layout(call).workspace_bytes, lowered_workspace_bytes(info, call));
    case OP_KRONECKER_GRADIENT:
        return kronecker_layout(call).bytes;
    case OP_QK_WEIGHT_BACKWARD:
        return qk_weight_strips(call) * 2 * call->out[0].cols * 4;
    case OP_COLUMN_SUM:
        return column_sum_strips(call) > 1
                   ? column_sum_strips(call) * call->out[0].rows * call->out[0].cols * 4
                   : 0;
    case OP_CONV:
        return conv_chunk_pixels(call) * conv_patch_bytes(call);
    case OP_GROUP_MOMENTS:
    case OP_GROUP_NORM:
        return group_norm_layout(call).bytes;
    case OP_GRADIENT_NORM:
        return flat_sum_parts(call->in[0].cols) * (int64_t)sizeof(double);
    case OP_PRODIGY_ESTIMATE:
        return 2 * flat_sum_parts(call->out[0].cols) * (int64_t)sizeof(double);
    case OP_ADAFACTOR:
        return adafactor_layout(call).bytes;
    default:
        return 0;
    }
}

int64_t cuda_workspace_bytes(const DeviceInfo *info, const OpCall *call) {
    return round_up(exact_bytes(info, call), RESERVED_ALIGNMENT); // cuBLAS's own is part of driver_bytes
}

static int64_t attention_launches(const DeviceInfo *info, const OpCall *call) {
    const AttentionParams *params = &call->params.attention;
    bool backward = call->kind == OP_ATTENTION_BACKWARD;
    AttentionEngine engine = attention_engine(info, call);
    if (engine == ATTENTION_OWN)
        return backward ? 3 : 1;
    if (engine == ATTENTION_CUDNN) {
        FusedAttentionLayout fused = fused_attention_layout(info, call);
        bool masked = attention_key_counts(call).rows;
        return params->batch / fused.samples * (1 + masked + fused.copies_log_sum_exp) +
               (masked && backward) + cudnn_may_spoil_dq(info, call);
    }
    AttentionLayout layout = attention_layout(info, call);
    int64_t group = attention_group_size(call), chunks = group * divide_up(layout.tokens, layout.queries);
    int64_t padding = layout.keys > layout.tokens ? 4 : 0;
    int64_t for_some_heads = backward ? 6 * chunks + 2 : 3 * chunks;
    return params->batch * (padding + divide_up(params->heads / group, layout.heads) * for_some_heads);
}

static int64_t panel_launches(const OpCall *call) {
    int64_t cols = quantized_layout(call).cols, launches = 0;
    for (int64_t first = 0; first < call->out[0].cols; first += cols) {
        QuantizedPanel panel = quantized_panel(call, first, min_i64(cols, call->out[0].cols - first));
        launches += 2 + op_has_term(&panel.gemm);
    }
    return launches;
}

static int64_t int8_launches(const DeviceInfo *info, const OpCall *call) {
    Int8Layout layout = int8_layout(call);
    bool backward = call->params.quantized.backward;
    int64_t products =
        int8_has_own_product(info) ? 1 : divide_up(call->out[0].cols, layout.cols) * (2 + backward);
    return backward + divide_up(call->out[0].rows, layout.rows) * (1 + products);
}

static int64_t lowered_launches(const DeviceInfo *info, const OpCall *call) {
    Lowered lowered = lower_op(call);
    int64_t launches = 0;
    for (int i = 0; i < lowered.count; i++)
        launches += cuda_launches(info, &lowered.steps[i]);
    return launches;
}

int64_t cuda_launches(const DeviceInfo *info, const OpCall *call) {
    if (cuda_lowers(call))
        return lowered_launches(info, call);
    switch (call->kind) {
    case OP_ATTENTION:
    case OP_ATTENTION_BACKWARD:
        return attention_launches(info, call);
    case OP_GEMM:
        return 1 + op_has_term(call);
    case OP_QUANTIZED_GEMM:
        return fp8_suits(info, call) ? fp8_launches(call) : panel_launches(call);
    case OP_INT8_GEMM:
        return int8_launches(info, call);
    case OP_LORA_DOWN:
    case OP_LORA_UP_BACKWARD:
    case OP_LORA_DOWN_BACKWARD:
        return lora_layout(call).launches;
    case OP_KRONECKER:
    case OP_KRONECKER_GRADIENT:
        return kronecker_layout(call).launches;
    case OP_CONV:
        return conv_suits_cudnn(call) ? 2 : 2 * divide_up(call->out[0].rows, conv_chunk_pixels(call));
    case OP_COLUMN_SUM:
        return column_sum_strips(call) > 1 ? 2 : 1;
    case OP_GRADIENT_NORM:
    case OP_PRODIGY_ESTIMATE:
    case OP_GROUP_MOMENTS:
    case OP_GROUP_NORM:
        return 2;
    case OP_QK_WEIGHT_BACKWARD:
        return 3;
    case OP_ADAFACTOR:
        return 4;
    default:
        return 1;
    }
}

#include "kernels/cuda/work.h"

#include "base/memory.h"
#include "kernels/cuda/fp8_layout.h"
#include "kernels/cuda/kronecker_layout.h"
#include "kernels/cuda/lora_layout.h"
#include "kernels/cuda/totals.h"
#include "kernels/cuda/workspace.h"
#include "kernels/lowering.h"
#include "kernels/quantized.h"

// The term's sides are copied into both margins, which the product then reads.
static OpWork gemm_work(const OpCall *call) {
    OpWork work = op_plain_work(call);
    Matrix x = call->in[0], out = call->out[0];
    int64_t margin = call->params.lora.margin, margins = (x.rows + out.cols) * margin * dtype_bytes(x.type);
    if (margin)
        work.padding_flops = 2 * (double)(out.rows * out.cols) * (double)(x.cols + margin) - work.flops;
    work.adapter_bytes += margins;
    work.product_bytes += margins;
    return work;
}

// The codes are read, and their values written.
static OpWork widened_work(const OpCall *call) {
    OpWork work = gemm_work(call);
    int64_t codes = operand_bytes(call->in[1]),
            values = call->in[0].cols * call->out[0].cols * dtype_bytes(call->in[0].type);
    work.elementwise_bytes = codes + values;
    work.product_bytes += values - codes;
    return work;
}

// x is read, and written in bytes. cuBLASLt's sums go out and back, and it needs transposed weights.
static OpWork int8_work(const DeviceInfo *info, const OpCall *call) {
    OpWork work = op_plain_work(call);
    Matrix x = call->in[0], out = call->out[0];
    bool backward = call->params.quantized.backward;
    int64_t rounded = x.rows * x.cols, output = (1 + op_updates_output(call, 0)) * operand_bytes(out);
    work.product_bytes += rounded - operand_bytes(x);
    work.elementwise_bytes = operand_bytes(x) + rounded + backward * x.cols * (QUANT_ROW_ALIGNMENT + 4);
    if (!int8_has_own_product(info)) {
        int64_t transposes = backward * divide_up(x.rows, int8_layout(call).rows);
        work.product_bytes -= output;
        work.elementwise_bytes += 2 * (transposes * x.cols + out.rows * 4) * out.cols + output;
    }
    return work;
}

static OpWork attention_work(const DeviceInfo *info, const OpCall *call) {
    OpWork work = op_plain_work(call);
    if (work.rate != RATE_FP32 && attention_engine(info, call) != ATTENTION_CUDNN)
        work.rate = call->kind == OP_ATTENTION ? RATE_OWN_ATTENTION : RATE_OWN_ATTENTION_BACKWARD;
    return work;
}

// Dropout's passes count as the adapter's too.
static OpWork lowered_work(const DeviceInfo *info, const OpCall *call) {
    Lowered lowered = lower_op(call);
    OpWork work = {op_plain_work(call).rate, .flops = op_flops(call)};
    for (int i = 0; i < lowered.count; i++) {
        OpWork step = cuda_work(info, &lowered.steps[i]);
        if (i == lowered.base) {
            work.rate = step.rate;
            work.product_bytes = step.product_bytes;
            work.elementwise_bytes = step.elementwise_bytes;
        } else {
            work.adapter_bytes += step.product_bytes + step.elementwise_bytes;
        }
    }
    return work;
}

static OpWork lora_work(const OpCall *call) {
    OpWork work = op_plain_work(call);
    work.adapter_bytes += lora_layout(call).extra_bytes;
    return work;
}

// Each product's partial sums go out and back.
static OpWork kronecker_gradient_work(const OpCall *call) {
    OpWork work = op_plain_work(call);
    KroneckerLayout layout = kronecker_layout(call);
    work.adapter_bytes += 2 * layout.bytes * (layout.launches - 1);
    return work;
}

OpWork cuda_work(const DeviceInfo *info, const OpCall *call) {
    if (cuda_lowers(call))
        return lowered_work(info, call);
    switch (call->kind) {
    case OP_GEMM:
        return gemm_work(call);
    case OP_QUANTIZED_GEMM:
        return fp8_suits(info, call) ? fp8_work(call) : widened_work(call);
    case OP_INT8_GEMM:
        return int8_work(info, call);
    case OP_LORA_DOWN:
    case OP_LORA_UP_BACKWARD:
    case OP_LORA_DOWN_BACKWARD:
        return lora_work(call);
    case OP_KRONECKER_GRADIENT:
        return kronecker_gradient_work(call);
    case OP_ATTENTION:
    case OP_ATTENTION_BACKWARD:
        return attention_work(info, call);
    default:
        return op_plain_work(call);
    }
}

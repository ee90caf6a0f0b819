#include "kernels/cuda/fp8_layout.h"

#include "base/memory.h"
#include "kernels/cuda/workspace.h"

enum { SIDE_MULTIPLE = 16, MOST_DEPTH = FP8_MOST_THREADS * FP8_THREAD_PACKS * 8 };

static bool is_aligned(Matrix m) {
    return ((uintptr_t)m.data | (uint64_t)(m.rows > 1 ? m.stride * dtype_bytes(m.type) : 0)) % 16 == 0;
}

bool fp8_suits(const DeviceInfo *info, const OpCall *call) {
    int64_t depth = call->in[0].cols;
    return product_is_in_fp8(call) && device_multiplies_fp8(info) && depth <= MOST_DEPTH &&
           depth % SIDE_MULTIPLE == 0 && call->out[0].cols % SIDE_MULTIPLE == 0 && is_aligned(call->in[2]) &&
           is_aligned(call->out[0]);
}

Fp8Layout fp8_layout(const OpCall *call) {
    int64_t rows = call->in[0].rows, depth = call->in[0].cols, cols = call->out[0].cols;
    Fp8Layout layout = {0};
    layout.x_codes = reserve(&layout.bytes, rows * depth);
    layout.x_scales = reserve(&layout.bytes, rows * 4);
    layout.weight_scales = reserve(&layout.bytes, cols * 4);
    if (call->params.quantized.backward) {
        layout.transposed = reserve(&layout.bytes, cols * depth);
        layout.depth_scales = reserve(&layout.bytes, depth * 4);
    }
    layout.bytes = max_i64(layout.bytes, quantized_layout(call).bytes);
    return layout;
}

bool fp8_spreads_bias(const OpCall *call) {
    return call->in[2].rows && call->out[0].type == DTYPE_F32;
}

int64_t fp8_launches(const OpCall *call) {
    return 2 + call->params.quantized.backward + fp8_spreads_bias(call);
}

OpWork fp8_work(const OpCall *call) {
    Matrix x = call->in[0], out = call->out[0];
    int64_t codes = x.rows * x.cols;
    OpWork work = {RATE_FP8, op_flops(call), op_bytes(call) - operand_bytes(x) + codes,
                   .elementwise_bytes = operand_bytes(x) + codes};
    if (call->params.quantized.backward)
        work.elementwise_bytes += 2 * x.cols * out.cols;
    if (fp8_spreads_bias(call))
        work.elementwise_bytes += 2 * operand_bytes(out);
    return work;
}

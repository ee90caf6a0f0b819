#include "kernels/cuda/quantized_layout.h"

#include "base/memory.h"
#include "kernels/cuda/workspace.h"
#include "kernels/quantized.h"

// FLUX.1's largest layer is one panel, and its tokens at 1024 px one run of rows.
#define PANEL_BYTES (128 * MIB)
enum { MOST_INT8_ROWS = 6144, MOST_INT8_COLS = 4096, ROW_MULTIPLE = 32, ALIGNMENT = 256 };

WidenedLayout widened_layout(const OpCall *call) {
    WidenedLayout l = {.cols = quantized_panel_cols(call, PANEL_BYTES)};
    QuantizedPanel widest = quantized_panel(call, 0, l.cols);
    l.sums = round_up(l.cols * call->in[0].cols * dtype_bytes(call->in[0].type), ALIGNMENT);
    l.sums_rows = gemm_sums_rows(&widest.gemm);
    l.bytes = l.sums + l.sums_rows * l.cols * 4;
    return l;
}

static int64_t part_of(int64_t count, int64_t most, int64_t multiple) {
    return min_i64(count, round_up(divide_up(count, divide_up(count, most)), multiple));
}

Int8Layout int8_layout(const OpCall *call) {
    Int8Layout l = {.rows = part_of(call->out[0].rows, MOST_INT8_ROWS, ROW_MULTIPLE),
                    .cols = part_of(call->out[0].cols, MOST_INT8_COLS, WIDEST_ROTATION)};
    int64_t depth = call->in[0].cols;
    l.x = round_up(l.row_scales + call->in[1].rows * 4, ALIGNMENT);
    l.steps = round_up(l.x + l.rows * depth, ALIGNMENT);
    l.transposed = round_up(l.steps + l.rows * 4, ALIGNMENT);
    l.sums = round_up(l.transposed + (call->params.quantized.backward ? l.cols * depth : 0), ALIGNMENT);
    l.bytes = l.sums + l.rows * l.cols * 4;
    int64_t for_some_rows =
        1 + divide_up(call->out[0].cols, l.cols) * (call->params.quantized.backward ? 3 : 2);
    l.launches = 1 + divide_up(call->out[0].rows, l.rows) * for_some_rows;
    return l;
}

#include "kernels/cuda/workspace.h"

#include "base/memory.h"

enum { ALIGNMENT = 256, KEY_MULTIPLE = 8, MOST_QUERIES = 1024, QUERY_MULTIPLE = 16, MOST_HEADS = 16 };
enum { MOST_PIXELS = 65536, PIXEL_MULTIPLE = 256 };
enum { MOST_STRIPS = 8192, LEAST_STRIP_PIXELS = 32, MOST_NORM_PARTS = 1024, NORM_PART_ELEMENTS = 8192 };
static const int64_t attention_chunk_bytes = 256 * MIB;
static const int64_t conv_chunk_bytes = 128 * MIB;

static int64_t reserve(int64_t *total, int64_t bytes) {
    int64_t offset = *total;
    *total += round_up(bytes, ALIGNMENT);
    return offset;
}

// The size of the fewest, evenest parts of at most `most`, rounded up to `multiple` where that fits.
static int64_t even_part(int64_t count, int64_t most, int64_t multiple) {
    most = max_i64(1, min_i64(most, count));
    int64_t parts = max_i64(1, divide_up(count, most));
    return min_i64(most, round_up(divide_up(count, parts), multiple));
}

bool gemm_needs_sums(const OpCall *call) {
    return call->params.gemm.accumulate && call->in[2].rows && call->out[0].type != DTYPE_F32;
}

AttentionLayout attention_layout(const OpCall *call) {
    const Matrix *q = &call->in[0];
    const AttentionParams *params = &call->params.attention;
    bool backward = call->kind == OP_ATTENTION_BACKWARD, narrow = q->type != DTYPE_F32;
    int64_t element = dtype_bytes(q->type);
    AttentionLayout layout = {.tokens = q->rows / params->batch, .head_size = q->cols / params->heads};
    layout.keys = round_up(layout.tokens, KEY_MULTIPLE);

    int64_t query_bytes = layout.keys * (4 + (narrow ? element : 0)) * (backward ? 2 : 1);
    int64_t sum_bytes = backward ? layout.keys * layout.head_size * 4 : 0;
    // Short chunks of several heads give the products more tiles to run at once than one long chunk does.
    int64_t most_queries = params->heads > 1 ? MOST_QUERIES : layout.tokens;
    most_queries = min_i64(most_queries, attention_chunk_bytes / query_bytes);
    layout.queries = even_part(layout.tokens, most_queries, QUERY_MULTIPLE);
    int64_t head_bytes = layout.queries * query_bytes + 2 * sum_bytes;
    layout.heads = even_part(params->heads, min_i64(MOST_HEADS, attention_chunk_bytes / head_bytes), 1);

    int64_t *total = &layout.bytes, scores = layout.heads * layout.queries * layout.keys;
    if (layout.keys > layout.tokens) {
        layout.padded_k = reserve(total, layout.keys * q->cols * element);
        layout.padded_v = reserve(total, layout.keys * q->cols * element);
    }
    layout.scores = reserve(total, scores * 4);
    layout.probabilities = narrow ? reserve(total, scores * element) : layout.scores;
    if (backward) {
        layout.d_probabilities = reserve(total, scores * 4);
        layout.d_scores = narrow ? reserve(total, scores * element) : layout.d_probabilities;
        layout.dk_sum = reserve(total, layout.heads * sum_bytes);
        layout.dv_sum = reserve(total, layout.heads * sum_bytes);
    }
    return layout;
}

static int64_t patch_bytes(const OpCall *call) {
    return call->in[1].cols * dtype_bytes(call->in[1].type);
}

int64_t conv_chunk_pixels(const OpCall *call) {
    // Whole multiples keep every chunk's output aligned alike.
    int64_t most = min_i64(MOST_PIXELS, conv_chunk_bytes / patch_bytes(call));
    return even_part(call->out[0].rows, max_i64(1, most / PIXEL_MULTIPLE) * PIXEL_MULTIPLE, PIXEL_MULTIPLE);
}

GroupNormLayout group_norm_layout(const OpCall *call) {
    const Matrix *x = &call->in[0];
    GroupNormLayout layout = {.strip_pixels = max_i64(LEAST_STRIP_PIXELS, divide_up(x->rows, MOST_STRIPS))};
    layout.strips = divide_up(x->rows, layout.strip_pixels);
    layout.strip_means = reserve(&layout.bytes, layout.strips * x->cols * 4);
    layout.strip_squares = reserve(&layout.bytes, layout.strips * x->cols * 4);
    layout.means = reserve(&layout.bytes, x->cols * 4);
    layout.inverse_deviations = reserve(&layout.bytes, x->cols * 4);
    return layout;
}

int64_t column_sum_strips(const OpCall *call) {
    return divide_up(call->in[0].rows, COLUMN_SUM_STRIP_TOKENS * call->out[0].rows);
}

int64_t qk_weight_strips(const OpCall *call) {
    return divide_up(call->in[0].rows * (call->in[0].cols / call->out[0].cols / 2), QK_STRIP_HEADS);
}

int64_t flat_sum_parts(int64_t elements) {
    return max_i64(1, min_i64(MOST_NORM_PARTS, divide_up(elements, NORM_PART_ELEMENTS)));
}

AdafactorLayout adafactor_layout(const OpCall *call) {
    enum { LANE_COLS = 8 };
    int64_t rows = call->out[0].rows, cols = call->out[0].cols;
    AdafactorLayout layout = {divide_up(rows, ADAFACTOR_TILE_ROWS), divide_up(cols, ADAFACTOR_TILE_COLS),
                              divide_up(rows, ADAFACTOR_JOINED), .lanes = 1};
    while (layout.lanes < divide_up(min_i64(cols, ADAFACTOR_TILE_COLS), LANE_COLS))
        layout.lanes *= 2;
    layout.row_sums = reserve(&layout.bytes, layout.tiles_across * rows * 4);
    layout.column_sums = reserve(&layout.bytes, layout.tiles_down * cols * 4);
    layout.row_totals = reserve(&layout.bytes, layout.row_groups * 4);
    layout.squares = reserve(&layout.bytes, layout.tiles_down * layout.tiles_across * 4);
    return layout;
}

static int64_t exact_bytes(const OpCall *call) {
    switch (call->kind) {
    case OP_GEMM:
        return gemm_needs_sums(call) ? call->out[0].rows * call->out[0].cols * 4 : 0;
    case OP_ATTENTION:
    case OP_ATTENTION_BACKWARD:
        return attention_layout(call).bytes;
    case OP_QK_WEIGHT_BACKWARD:
        return qk_weight_strips(call) * 2 * call->out[0].cols * 4;
    case OP_COLUMN_SUM:
        return column_sum_strips(call) > 1
                   ? column_sum_strips(call) * call->out[0].rows * call->out[0].cols * 4
                   : 0;
    case OP_CONV:
        return conv_chunk_pixels(call) * patch_bytes(call);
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
    (void)info; // cuBLAS's workspace, which depends on the card, is part of driver_bytes
    return round_up(exact_bytes(call), ALIGNMENT);
}

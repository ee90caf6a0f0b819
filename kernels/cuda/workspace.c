#include "kernels/cuda/workspace.h"

#include "base/memory.h"
#include "kernels/quantized.h"

enum { KEY_MULTIPLE = 8, MOST_QUERIES = 1024, QUERY_MULTIPLE = 16, MOST_HEADS = 16 };
enum { SUMS_BYTES = 32 << 20, MOST_SUMS_ROWS = 1024, SUMS_ROW_MULTIPLE = 32 };
enum { MOST_INT8_ROWS = 6144, MOST_INT8_COLS = 4096, INT8_PANEL_SUMS = 8 << 20, INT8_ROW_MULTIPLE = 32 };
enum { MOST_PIXELS = 65536, PIXEL_MULTIPLE = 256 };
enum { MOST_STRIPS = 8192, LEAST_STRIP_PIXELS = 32, MOST_NORM_PARTS = 1024, NORM_PART_ELEMENTS = 8192 };
enum { FIRST_CUDNN_ATTENTION_CAPABILITY = 80, MOST_GROUP_SAMPLES = 4 };
// The second is for a call that takes the portable path only if the fused ones fail.
static const int64_t attention_chunk_bytes = 256 * MIB, fallback_chunk_bytes = 32 * MIB;
static const int64_t cudnn_group_bytes = 64 * MIB, conv_chunk_bytes = 128 * MIB;
// FLUX.1's largest layer is one panel, and its tokens at 1024 px are within MOST_INT8_ROWS.
static const int64_t panel_bytes = 128 * MIB;

// Splits `count` into equal parts of at most `most`, and returns their size: a multiple, where that fits.
static int64_t part_within(int64_t count, int64_t most, int64_t multiple) {
    most = max_i64(1, min_i64(most, count));
    return min_i64(most, even_part(count, most, multiple));
}

int64_t gemm_sums_rows(const OpCall *call) {
    const Matrix *out = &call->out[0];
    if (!call->params.gemm.accumulate || !call->in[2].rows || out->type == DTYPE_F32)
        return 0;
    int64_t most = round_up(divide_up(SUMS_BYTES, out->cols * 4), SUMS_ROW_MULTIPLE);
    return min_i64(out->rows, min_i64(most, MOST_SUMS_ROWS));
}

QuantizedLayout quantized_layout(const OpCall *call) {
    QuantizedLayout layout = {.cols = quantized_panel_cols(call, panel_bytes)};
    QuantizedPanel widest = quantized_panel(call, 0, layout.cols);
    int64_t depth = call->in[0].cols + call->params.lora.margin;
    reserve(&layout.bytes, layout.cols * depth * dtype_bytes(call->in[0].type));
    layout.sums_rows = gemm_sums_rows(&widest.gemm);
    layout.sums = reserve(&layout.bytes, layout.sums_rows * layout.cols * 4);
    return layout;
}

Int8Layout int8_layout(const OpCall *call) {
    const Matrix *out = &call->out[0];
    Int8Layout layout = {.rows = part_within(out->rows, MOST_INT8_ROWS, INT8_ROW_MULTIPLE)};
    // A large L2 cache keeps a panel's sums until they are finished. They are still two waves of tiles.
    int64_t most_cols = INT8_PANEL_SUMS / layout.rows / WIDEST_ROTATION * WIDEST_ROTATION;
    layout.cols = part_within(out->cols, min_i64(MOST_INT8_COLS, most_cols), WIDEST_ROTATION);
    int64_t depth = call->in[0].cols, *total = &layout.bytes;
    layout.row_scales = reserve(total, call->params.quantized.backward ? depth * 4 : 0);
    layout.x = reserve(total, layout.rows * depth);
    layout.steps = reserve(total, layout.rows * 4);
    layout.transposed = reserve(total, call->params.quantized.backward ? layout.cols * depth : 0);
    layout.sums = reserve(total, layout.rows * layout.cols * 4);
    return layout;
}

enum { MANY_SEQUENCES = 64, TINY_SEQUENCE_TOKENS = 16 };

static bool is_within_32_bits(const Matrix *matrices, int count) {
    for (const Matrix *m = matrices; m < matrices + count; m++)
        if (m->rows * m->stride > INT32_MAX)
            return false;
    return true;
}

AttentionEngine attention_engine(const DeviceInfo *info, const OpCall *call) {
    const Matrix *q = &call->in[IN_Q];
    const AttentionParams *params = &call->params.attention;
    bool backward = call->kind == OP_ATTENTION_BACKWARD, biased = !backward && call->in[IN_BIAS].rows;
    int64_t head_size = q->cols / params->heads;
    if (q->type == DTYPE_F32 || biased || (head_size != 64 && head_size != 128))
        return ATTENTION_PORTABLE;
    // Only texts are causal, and a plan for each of their short lengths would take longer than it saves.
    // cuDNN's backward pass would take many tiny sequences a few at a time, for its workspace.
    if (params->causal || (params->batch >= MANY_SEQUENCES && attention_tokens(call) <= TINY_SEQUENCE_TOKENS))
        return ATTENTION_OWN;
    // cuDNN adds up dq with atomics, in whatever order its blocks finish.
    if (info->compute_capability < FIRST_CUDNN_ATTENTION_CAPABILITY || (backward && info->deterministic))
        return ATTENTION_OWN;
    bool indexable =
        is_within_32_bits(call->in, OP_MAX_INPUTS) && is_within_32_bits(call->out, OP_MAX_OUTPUTS);
    return indexable ? ATTENTION_CUDNN : ATTENTION_OWN;
}

bool cudnn_may_spoil_dq(const DeviceInfo *info, const OpCall *call) {
    return call->kind == OP_ATTENTION_BACKWARD && info->compute_capability / 10 == 9 &&
           (attention_key_counts(call).rows ||
            attention_tokens(call) % CUDNN_TILE_TOKENS == CUDNN_TILE_TOKENS / 2);
}

FusedAttentionLayout fused_attention_layout(const DeviceInfo *info, const OpCall *call) {
    const Matrix *q = &call->in[IN_Q];
    int64_t batch = call->params.attention.batch, heads = call->params.attention.heads,
            tokens = attention_tokens(call);
    bool backward = call->kind == OP_ATTENTION_BACKWARD,
         on_cudnn = attention_engine(info, call) == ATTENTION_CUDNN;
    FusedAttentionLayout layout = {.samples = batch};
    if (backward)
        layout.row_sums = reserve(&layout.bytes, q->rows * heads * 4);
    int64_t engine_bytes = 0;
    if (backward && on_cudnn) {
        // Some of its engines keep a second dq, and two more sums for each query, in whole tiles.
        int64_t sample_bytes = round_up(tokens, CUDNN_TILE_TOKENS) * (q->cols + 2 * heads) * 4;
        if (attention_group_size(call) > 1) // and 16-bit dk and dv for each query head
            sample_bytes += round_up(tokens, CUDNN_TILE_TOKENS) * q->cols * 2 * 2;
        layout.samples = max_i64(1, min_i64(MOST_GROUP_SAMPLES, cudnn_group_bytes / sample_bytes));
        while (batch % layout.samples != 0)
            layout.samples--;
        engine_bytes = layout.samples * sample_bytes;
        layout.dq_sum = reserve(&layout.bytes, layout.samples * tokens * q->cols * 4);
        int64_t statistics_bytes = layout.samples * heads * tokens * 4;
        layout.copies_log_sum_exp = layout.samples < batch && statistics_bytes % 16 != 0;
        if (layout.copies_log_sum_exp)
            layout.log_sum_exp = reserve(&layout.bytes, statistics_bytes);
    }
    if (on_cudnn && attention_key_counts(call).rows) {
        layout.query_counts = reserve(&layout.bytes, layout.samples * 4);
        layout.key_counts = reserve(&layout.bytes, layout.samples * 4);
    }
    if (on_cudnn)
        layout.library = reserve(&layout.bytes, engine_bytes + 64 * KIB);
    return layout;
}

AttentionLayout attention_layout(const DeviceInfo *info, const OpCall *call) {
    int64_t chunk_bytes =
        attention_engine(info, call) == ATTENTION_PORTABLE ? attention_chunk_bytes : fallback_chunk_bytes;
    const Matrix *q = &call->in[IN_Q];
    const AttentionParams *params = &call->params.attention;
    bool backward = call->kind == OP_ATTENTION_BACKWARD, narrow = q->type != DTYPE_F32;
    int64_t element = dtype_bytes(q->type), key_heads = params->heads / attention_group_size(call);
    AttentionLayout layout = {.tokens = attention_tokens(call), .head_size = q->cols / params->heads};
    layout.keys = round_up(layout.tokens, KEY_MULTIPLE);

    int64_t query_bytes = layout.keys * (4 + (narrow ? element : 0)) * (backward ? 2 : 1);
    int64_t sum_bytes = backward ? layout.keys * layout.head_size * 4 : 0;
    // Short chunks of several heads give the products more tiles to run at once than one long chunk does.
    int64_t most_queries = key_heads > 1 ? MOST_QUERIES : layout.tokens;
    most_queries = min_i64(most_queries, chunk_bytes / query_bytes);
    layout.queries = part_within(layout.tokens, most_queries, QUERY_MULTIPLE);
    int64_t head_bytes = layout.queries * query_bytes + 2 * sum_bytes;
    layout.heads = part_within(key_heads, min_i64(MOST_HEADS, chunk_bytes / head_bytes), 1);

    int64_t *total = &layout.bytes, scores = layout.heads * layout.queries * layout.keys;
    if (layout.keys > layout.tokens) {
        layout.padded_k = reserve(total, layout.keys * call->in[IN_K].cols * element);
        layout.padded_v = reserve(total, layout.keys * call->in[IN_V].cols * element);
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

bool conv_suits_cudnn(const OpCall *call) {
    const ImageParams *p = &call->params.image;
    const Matrix *x = &call->in[0], *out = &call->out[0];
    int64_t margin = 2 * (int64_t)p->pad - 3;
    return p->height + margin >= 0 && p->width + margin >= 0 &&
           p->out_height == (p->height + margin) / p->stride + 1 &&
           p->out_width == (p->width + margin) / p->stride + 1 && x->rows * x->cols <= INT32_MAX &&
           out->rows * out->cols <= INT32_MAX;
}

int64_t conv_patch_bytes(const OpCall *call) {
    return call->in[1].cols * dtype_bytes(call->in[1].type);
}

int64_t conv_chunk_pixels(const OpCall *call) {
    // Whole multiples keep every chunk's output aligned alike.
    int64_t most = min_i64(MOST_PIXELS, conv_chunk_bytes / conv_patch_bytes(call));
    return part_within(call->out[0].rows, max_i64(1, most / PIXEL_MULTIPLE) * PIXEL_MULTIPLE, PIXEL_MULTIPLE);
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
    RopeParams p = call->params.rope;
    int64_t key_heads = call->in[0].cols / p.head_size - p.query_heads;
    return divide_up(call->in[0].rows * max_i64(p.query_heads, key_heads), QK_STRIP_HEADS);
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

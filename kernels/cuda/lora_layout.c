#include "kernels/cuda/lora_layout.h"

#include "base/memory.h"

#include <assert.h>

// A wave of blocks nearly fills an H100 and an RTX 4090. It is the same on every card, and so are the bits.
// A shorter tile than the least would write nearly as much in partial sums as it reads.
enum { WAVE_BLOCKS = 128, LEAST_TILE_SIDE = 80 };
// Within these, indices fit 32 bits, and a count of blocks 16.
enum { MOST_ROWS = 1 << 22, MOST_COLS = 1 << 20 };
enum { PACK = 8, STEP_ROWS = 16 };

static bool has_whole_packs(const Matrix *matrices, int count) {
    for (const Matrix *m = matrices; m < matrices + count; m++)
        if (m->rows && m->type != DTYPE_I32 && (m->cols % PACK != 0 || m->stride % PACK != 0))
            return false;
    return true;
}

// Without dropout, down and dA are one cuBLASLt call each. At high ranks, the partial sums of d_down and dB
// would cost more than reading dy again.
bool lora_has_kernel(const OpCall *call) {
    const LoraParams *p = &call->params.lora;
    const Matrix *x = &call->in[0];
    bool up = call->kind == OP_LORA_UP_BACKWARD;
    if (!op_is_lora(call->kind) || x->type == DTYPE_F32 || x->rows > MOST_ROWS || x->cols > MOST_COLS ||
        !has_whole_packs(call->in, OP_MAX_INPUTS) || !has_whole_packs(call->out, OP_MAX_OUTPUTS))
        return false;
    for (const LoraSegment *s = p->segments; s < p->segments + p->count; s++)
        if (s->rank % PACK != 0 || (up && (s->rank > MOST_UP_SLICES * SLICE_RANKS ||
                                           s->first_col % PACK != 0 || s->cols % PACK != 0)))
            return false;
    return up || call->in[call->kind == OP_LORA_DOWN ? 2 : 3].rows;
}

// Cuts `strips` strips of this length into the longest tiles that fill their waves to seven eighths.
static int64_t tile_side(int64_t strips, int64_t length, int64_t multiple) {
    assert(strips > 0);
    int64_t blocks = WAVE_BLOCKS;
    while (blocks % strips > blocks / 8)
        blocks += WAVE_BLOCKS;
    return round_up(max_i64(LEAST_TILE_SIDE, divide_up(length, blocks / strips)), multiple);
}

static LoraLayout up_layout(const OpCall *call) {
    const LoraParams *p = &call->params.lora;
    int64_t rows = call->in[0].rows;
    LoraLayout layout = {.tile_cols = UP_TILE_COLS, .launches = 1};
    for (int i = 0; i < p->count; i++)
        layout.tiles_across += divide_up(p->segments[i].cols, UP_TILE_COLS);
    layout.tile_rows = tile_side(layout.tiles_across, rows, STEP_ROWS);
    layout.tiles_down = divide_up(rows, layout.tile_rows);
    for (const LoraSegment *s = p->segments; s < p->segments + p->count; s++)
        layout.workspace_bytes +=
            (divide_up(s->cols, UP_TILE_COLS) * rows + layout.tiles_down * s->cols) * s->rank * 4;
    layout.extra_bytes = 2 * layout.workspace_bytes;
    return layout;
}

static LoraLayout dropout_layout(const OpCall *call) {
    const LoraParams *p = &call->params.lora;
    const Matrix *x = &call->in[0];
    bool forward = call->kind == OP_LORA_DOWN;
    LoraLayout layout = {
        .tile_rows = forward ? DOWN_TILE_ROWS
                             : tile_side(divide_up(x->cols, DOWN_BACKWARD_TILE_COLS), x->rows, STEP_ROWS),
        .tile_cols = forward ? tile_side(divide_up(x->rows, DOWN_TILE_ROWS), x->cols, DOWN_STEP_COLS)
                             : DOWN_BACKWARD_TILE_COLS};
    layout.tiles_down = divide_up(x->rows, layout.tile_rows);
    layout.tiles_across = divide_up(x->cols, layout.tile_cols);
    int64_t slices = 0, ranks = 0;
    for (int i = 0; i < p->count; i++) {
        slices += divide_up(p->segments[i].rank, SLICE_RANKS);
        ranks += p->segments[i].rank;
    }
    layout.launches = divide_up(slices, MOST_DROPOUT_SLICES);
    int64_t rank_bytes = 4 * (forward ? layout.tiles_across * x->rows : layout.tiles_down * x->cols);
    layout.workspace_bytes = min_i64(ranks, (int64_t)MOST_DROPOUT_SLICES * SLICE_RANKS) * rank_bytes;
    layout.extra_bytes = 2 * ranks * rank_bytes +
                         (layout.launches - 1) * (operand_bytes(*x) + 2 * operand_bytes(call->out[1]));
    return layout;
}

LoraLayout lora_layout(const OpCall *call) {
    return call->kind == OP_LORA_UP_BACKWARD ? up_layout(call) : dropout_layout(call);
}

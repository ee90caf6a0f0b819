// Adafactor, in three passes over tiles: the sums of squares, the update's RMS, and the step. Between the
// first two, a small kernel updates the averages.
#include "kernels/cuda/rounding.cuh"

extern "C" {
#include "kernels/cuda/workspace.h"
}

static_assert((int)ADAFACTOR_JOINED == BLOCK && ADAFACTOR_TILE_COLS == WARP * PACK);

// The block's threads lie in rows of `lanes` packs, and move down the tile together.
struct Tile {
    int64_t down, across; // its place among the tiles
    int64_t first_row, end_row, row_step, own_row, col;
};

DEVICE Tile tile_of(const OpCall &call, const AdafactorLayout &layout) {
    Tile t;
    t.down = blockIdx.x / (unsigned)layout.tiles_across;
    t.across = blockIdx.x % (unsigned)layout.tiles_across;
    t.first_row = t.down * ADAFACTOR_TILE_ROWS;
    t.end_row = t.down + 1 < layout.tiles_down ? t.first_row + ADAFACTOR_TILE_ROWS : call.out[0].rows;
    t.row_step = BLOCK / layout.lanes;
    t.own_row = threadIdx.x / layout.lanes;
    t.col = t.across * ADAFACTOR_TILE_COLS + (int64_t)(threadIdx.x % layout.lanes) * PACK;
    return t;
}

DEVICE float *floats_at(const OpCall &call, int64_t offset) {
    return (float *)((char *)call.workspace + offset);
}

static __global__ void measure_kernel(OpCall call, AdafactorLayout layout) {
    const Matrix &gradient = call.in[3];
    Tile t = tile_of(call, layout);
    Pack column_sums = pack_of(0);
    for (int64_t first = t.first_row; first < t.end_row; first += t.row_step) {
        int64_t row = first + t.own_row;
        Pack g = row < t.end_row && t.col < gradient.cols ? load(gradient, row, t.col) : pack_of(0);
        float row_sum = 0;
        EACH(i) {
            column_sums.v[i] += g.v[i] * g.v[i];
            row_sum += g.v[i] * g.v[i];
        }
        row_sum = lane_sum(row_sum, layout.lanes);
        if (row < t.end_row && threadIdx.x % layout.lanes == 0)
            floats_at(call, layout.row_sums)[t.across * gradient.rows + row] = row_sum;
    }
    float sum = sum_down_block(column_sums, layout.lanes);
    int64_t col = t.across * ADAFACTOR_TILE_COLS + threadIdx.x;
    if (col < gradient.cols)
        floats_at(call, layout.column_sums)[t.down * gradient.cols + col] = sum;
}

// The first blocks take rows, and the others columns.
static __global__ void join_kernel(OpCall call, AdafactorLayout layout) {
    bool of_rows = blockIdx.x < layout.row_groups;
    int64_t rows = call.out[0].rows, cols = call.out[0].cols, count = of_rows ? rows : cols;
    int64_t i = thread_number() - (of_rows ? 0 : layout.row_groups * BLOCK);
    float average = 0;
    if (i < count && !update_is_skipped(&call)) {
        const float *parts = floats_at(call, of_rows ? layout.row_sums : layout.column_sums);
        float *averages = (float *)(of_rows ? call.out[1].data : call.out[2].data), sum = 0;
        for (int64_t part = 0; part < (of_rows ? layout.tiles_across : layout.tiles_down); part++)
            sum += parts[part * count + i];
        average = averages[i] = adafactor_average(&call, averages[i], sum / (float)(of_rows ? cols : rows));
    }
    average = block_sum(average);
    if (of_rows && threadIdx.x == 0)
        floats_at(call, layout.row_totals)[blockIdx.x] = average;
}

// Sums the squares of the tile's update or, with `moves`, applies it.
static __global__ void direction_kernel(OpCall call, AdafactorLayout layout, bool moves) {
    if (update_is_skipped(&call))
        return;
    const Matrix &weights = call.out[0];
    Tile t = tile_of(call, layout);
    double row_total = sum_of_parts(floats_at(call, layout.row_totals), layout.row_groups);
    float scale = update_clip(&call) * sqrtf((float)row_total / (float)weights.rows), squares = 0;
    if (moves)
        scale *= adafactor_step(
            &call, sum_of_parts(floats_at(call, layout.squares), layout.tiles_down * layout.tiles_across));
    float decay = update_settings(&call)[UPDATE_LEARNING_RATE] * update_settings(&call)[UPDATE_WEIGHT_DECAY];
    Pack factors = t.col < weights.cols ? load(call.out[2], 0, t.col) : pack_of(0);
    EACH(i) factors.v[i] = t.col + i < weights.cols ? 1 / sqrtf(factors.v[i]) : 0;
    for (int64_t row = t.first_row + t.own_row; row < t.end_row && t.col < weights.cols; row += t.row_step) {
        Pack direction = load(call.in[3], row, t.col);
        float row_factor = scale / sqrtf(load_one(call.out[1], 0, row));
        EACH(i) {
            direction.v[i] = direction.v[i] * row_factor * factors.v[i];
            squares += direction.v[i] * direction.v[i];
        }
        if (!moves)
            continue;
        Pack values = load(weights, row, t.col);
        EACH(i) values.v[i] -= values.v[i] * decay + direction.v[i];
        if (weights.type == DTYPE_BF16)
            values = round_stochastically(values, DTYPE_BF16, pack_bits(call, row, t.col), 0);
        store(weights, row, t.col, values);
    }
    if (moves)
        return;
    squares = block_sum(squares);
    if (threadIdx.x == 0)
        floats_at(call, layout.squares)[blockIdx.x] = squares;
}

bool gpu_adafactor(Gpu *gpu, const OpCall *call, Error *error) {
    AdafactorLayout layout = adafactor_layout(call);
    int64_t tiles = layout.tiles_down * layout.tiles_across;
    int64_t groups = layout.row_groups + divide_up(call->out[0].cols, BLOCK);
    return launch(gpu, tiles, BLOCK, error, measure_kernel, *call, layout) &&
           launch(gpu, groups, BLOCK, error, join_kernel, *call, layout) &&
           launch(gpu, tiles, BLOCK, error, direction_kernel, *call, layout, false) &&
           launch(gpu, tiles, BLOCK, error, direction_kernel, *call, layout, true);
}

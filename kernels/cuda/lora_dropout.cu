// OP_LORA_DOWN and OP_LORA_DOWN_BACKWARD with dropout, whose masks never leave the registers.
//
// One pass over x serves every segment. Hashing takes longer than reading x, so a mask is made once for all
// the slices of its segment, and for both dA and dx.
#include "kernels/cuda/partial_sums.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/dropout_mask.h"

extern "C" {
#include "kernels/cuda/lora_layout.h"
}

enum { SLICES = MOST_DROPOUT_SLICES, DOWN_STAGES = 3, DOWN_BACKWARD_STAGES = 4 };

struct Slice {
    int first_rank, ranks; // among those of the launch
    DropoutParams dropout;
    bool has_new_mask;
};

struct DroppedDown {
    Matrix x, a, keys, d_down, dx;
    PartialSums sums; // down or dA
    JoinCounters *counters;
    int count, tile_rows, tile_cols, tiles_across;
    bool adds_to_dx;
    Slice slices[SLICES];
};

// The keys of BLOCK rows, for each slice that has a new mask.
typedef RandomKey RowKeys[SLICES][BLOCK];

DEVICE void derive_keys(RowKeys &keys, const DroppedDown &d, int first_row) {
#pragma unroll 1
    for (int s = 0; s < d.count; s++)
        if (d.slices[s].has_new_mask)
            keys[s][threadIdx.x] = dropout_row_key(&d.keys, d.slices[s].dropout, first_row + threadIdx.x);
}

// All ones where an element of the square at `col` is kept.
DEVICE Square mask_of(const RandomKey *row_keys, int col, uint32_t threshold) {
    Square mask;
    UNROLLED(i, 4) {
        RandomKey key = row_keys[lane_row(i % 2)];
        uint32_t counter = (uint32_t)(col + i / 2 * 8 + lane_col());
        mask.pairs[0][i] = (counter_bits(key, counter) >= threshold ? 0xffffU : 0) |
                           (counter_bits(key, counter + 1) >= threshold ? 0xffff0000U : 0);
    }
    return mask;
}

DEVICE Square masked(Square square, const Square &mask) {
    UNROLLED(i, 4) square.pairs[0][i] &= mask.pairs[0][i];
    return square;
}

struct DownStage {
    SharedRow<DOWN_STEP_COLS> x[DOWN_TILE_ROWS], a[SLICES * SIDE];
};

struct DownShared {
    RowKeys keys;
    Ring<DownStage, DOWN_STAGES> ring;
};

// A warp walks along 16 rows of the block's tile.
template <DType TYPE> static __global__ void __launch_bounds__(BLOCK, 2) lora_down_kernel(DroppedDown d) {
    enum { SQUARES = DOWN_STEP_COLS / SIDE };
    static_assert(DOWN_TILE_ROWS == WARPS * SIDE);
    auto &shared = *(DownShared *)ptx_shared_memory();
    begin_partial_sums(d.counters);
    int first_row = (int)blockIdx.x / d.tiles_across * DOWN_TILE_ROWS, warp_row = warp_number() * SIDE;
    int tile_across = (int)blockIdx.x % d.tiles_across, first_col = tile_across * d.tile_cols;
    Tile x = tile_of(d.x, first_row, DOWN_TILE_ROWS, first_col, d.tile_cols);
    Tile a = tile_of(d.a, 0, SLICES * SIDE, first_col, d.tile_cols);
    uint32_t threshold = dropout_threshold(d.slices[0].dropout);

    Sums<SIDE> down[SLICES] = {};
    auto fill = [&](DownStage &stage, int step) {
        start_copy(stage.a, a, 0, step * DOWN_STEP_COLS);
        start_copy(stage.x, x, 0, step * DOWN_STEP_COLS);
    };
    auto prepare = [&] { derive_keys(shared.keys, d, first_row); };
    auto use = [&](const DownStage &stage, int step) {
        int col = first_col + step * DOWN_STEP_COLS;
        Square dropped[SQUARES] = {};
        UNROLLED(s, SLICES) if (s < d.count && warp_row < x.rows) {
            if (d.slices[s].has_new_mask)
                UNROLLED(q, SQUARES) {
                    dropped[q] = masked(shared_square(&stage.x[warp_row], q * SIDE),
                                        mask_of(&shared.keys[s][warp_row], col + q * SIDE, threshold));
                }
            UNROLLED(q, SQUARES) {
                add_product<TYPE>(down[s], dropped[q],
                                  shared_square(&stage.a[d.slices[s].first_rank], q * SIDE));
            }
        }
    };
    run_steps(shared.ring, (x.cols + DOWN_STEP_COLS - 1) / DOWN_STEP_COLS, fill, prepare, use);

    float *part = part_row(d.sums, tile_across, first_row + warp_row);
    UNROLLED(s, SLICES) {
        store_sums(&part[d.slices[s].first_rank], a.rows, x.rows - warp_row, d.slices[s].ranks, down[s]);
    }
    join_partial_sums(d.counters, 1, [&](int) { return d.sums; });
}

enum { WARP_COLS = DOWN_BACKWARD_TILE_COLS / WARPS, WARP_SQUARES = WARP_COLS / SIDE };

struct DownBackwardStage {
    SharedRow<DOWN_BACKWARD_TILE_COLS> x[SIDE], dx[SIDE];
    SharedRow<SLICES * SIDE> d_down[SIDE];
};

struct DownBackwardShared {
    RowKeys keys;
    Ring<DownBackwardStage, DOWN_BACKWARD_STAGES> ring;
};

// sums += a b^T, where the mask keeps it.
template <DType TYPE>
DEVICE void add_kept_product(Sums<SIDE> &sums, const Square &a, const Square &b, const Square &mask) {
    Sums<SIDE> product = {};
    add_product<TYPE>(product, a, b);
    UNROLLED(j, 2) UNROLLED(i, 4) {
        if (mask.pairs[0][2 * j + i / 2] & 1U << i % 2 * 16)
            sums.v[j][i] += product.v[j][i];
    }
}

// A warp's columns of dx pass through the stage, which may hold the old values, and leave in whole packs.
template <DType TYPE>
DEVICE void store_dx(const DroppedDown &d, const Tile &dx, int row, DownBackwardStage &stage,
                     const Sums<SIDE> (&sums)[WARP_SQUARES]) {
    int warp_col = warp_number() * WARP_COLS;
    UNROLLED(q, WARP_SQUARES) UNROLLED(j, 2) UNROLLED(half, 2) {
        auto *pair = (uint32_t *)&stage.dx[lane_row(half)].v[warp_col + q * SIDE + 8 * j + lane_col()];
        uint32_t old = d.adds_to_dx ? *pair : 0;
        *pair = narrow(TYPE, widen(TYPE, old) + d.sums.scale * sums[q].v[j][2 * half],
                       widen(TYPE, old >> 16) + d.sums.scale * sums[q].v[j][2 * half + 1]);
    }
    __syncwarp();
    static_assert(WARP_COLS == 4 * PACK);
    int col = warp_col + (int)threadIdx.x % 4 * PACK;
    UNROLLED(half, 2) if (row + lane_row(half) < dx.rows && col < dx.cols) {
        __stwb((uint4 *)&dx.data[(row + lane_row(half)) * dx.stride + col],
               *(const uint4 *)&stage.dx[lane_row(half)].v[col]);
    }
}

// A warp walks down 32 columns of the block's tile, holding those of A and of dA.
template <DType TYPE>
static __global__ void __launch_bounds__(BLOCK) lora_down_backward_kernel(DroppedDown d) {
    auto &shared = *(DownBackwardShared *)ptx_shared_memory();
    begin_partial_sums(d.counters);
    int tile_down = (int)blockIdx.x / d.tiles_across, first_row = tile_down * d.tile_rows;
    int first_col = (int)blockIdx.x % d.tiles_across * DOWN_BACKWARD_TILE_COLS;
    int warp_col = warp_number() * WARP_COLS;
    Tile x = tile_of(d.x, first_row, d.tile_rows, first_col, DOWN_BACKWARD_TILE_COLS);
    Tile dx = tile_of(d.dx, first_row, d.tile_rows, first_col, DOWN_BACKWARD_TILE_COLS);
    Tile d_down = tile_of(d.d_down, first_row, d.tile_rows, 0, SLICES * SIDE);
    uint32_t threshold = dropout_threshold(d.slices[0].dropout);

    Square a[SLICES][WARP_SQUARES];
    Sums<SIDE> da[SLICES][WARP_SQUARES] = {};
    UNROLLED(s, SLICES) UNROLLED(q, WARP_SQUARES) {
        Tile rows = tile_of(d.a, d.slices[s].first_rank, d.slices[s].ranks, first_col + warp_col, WARP_COLS);
        a[s][q] = load_square(rows, 0, q * SIDE);
    }
    auto fill = [&](DownBackwardStage &stage, int step) {
        start_copy(stage.d_down, d_down, step * SIDE, 0);
        start_copy(stage.x, x, step * SIDE, 0);
        if (d.adds_to_dx)
            start_copy(stage.dx, dx, step * SIDE, 0);
    };
    auto prepare = [&] { UNROLLED(s, SLICES) UNROLLED(q, WARP_SQUARES) a[s][q] = transpose(a[s][q]); };
    auto use = [&](DownBackwardStage &stage, int step) {
        int row = step * SIDE;
        if (row % BLOCK == 0) {
            derive_keys(shared.keys, d, first_row + row);
            __syncthreads();
        }
        Square mask[WARP_SQUARES] = {}, dropped_transposed[WARP_SQUARES] = {};
        Sums<SIDE> dx_sums[WARP_SQUARES] = {};
        UNROLLED(s, SLICES) if (s < d.count) {
            Square plain = shared_square(stage.d_down, d.slices[s].first_rank);
            Square transposed = shared_square(stage.d_down, d.slices[s].first_rank, true);
            if (d.slices[s].has_new_mask)
                UNROLLED(q, WARP_SQUARES) {
                    int col = warp_col + q * SIDE;
                    mask[q] = mask_of(&shared.keys[s][row % BLOCK], first_col + col, threshold);
                    dropped_transposed[q] = transpose(masked(shared_square(stage.x, col), mask[q]));
                }
            UNROLLED(q, WARP_SQUARES) add_kept_product<TYPE>(dx_sums[q], plain, a[s][q], mask[q]);
            UNROLLED(q, WARP_SQUARES) add_product<TYPE>(da[s][q], transposed, dropped_transposed[q]);
        }
        store_dx<TYPE>(d, dx, row, stage, dx_sums);
    };
    run_steps(shared.ring, (x.rows + SIDE - 1) / SIDE, fill, prepare, use);

    UNROLLED(s, SLICES) UNROLLED(q, WARP_SQUARES) {
        int col = warp_col + q * SIDE;
        store_sums(&part_row(d.sums, tile_down, d.slices[s].first_rank)[first_col + col], d.x.cols,
                   d.slices[s].ranks, x.cols - col, da[s][q]);
    }
    join_partial_sums(d.counters, 1, [&](int) { return d.sums; });
}

template <DType TYPE> static auto kernel_of(bool forward) {
    return forward ? lora_down_kernel<TYPE> : lora_down_backward_kernel<TYPE>;
}

// `d` has the slices of these ranks, and nothing else yet.
static bool launch_slices(Gpu *gpu, const OpCall *call, DroppedDown d, LoraSegment ranks, Error *error) {
    bool forward = call->kind == OP_LORA_DOWN;
    LoraLayout layout = lora_layout(call);
    Matrix a = call->in[forward ? 1 : 2];
    d.x = call->in[0];
    d.a = a.rows ? segment_rows(a, ranks) : a;
    d.keys = call->in[forward ? 2 : 3];
    d.d_down = forward ? Matrix{} : segment_ranks(call->in[1], ranks);
    d.dx = call->out[1];
    d.sums = {(forward ? segment_ranks : segment_rows)(call->out[0], ranks), (float *)call->workspace,
              (int)(forward ? layout.tiles_across : layout.tiles_down), 1 / (1 - call->params.lora.dropout),
              !forward};
    d.counters = gpu->join_counters;
    d.tile_rows = (int)layout.tile_rows;
    d.tile_cols = (int)layout.tile_cols;
    d.tiles_across = (int)layout.tiles_across;
    d.adds_to_dx = d.dx.rows && (call->params.lora.accumulate || ranks.first_rank > 0);
    auto kernel = d.x.type == DTYPE_F16 ? kernel_of<DTYPE_F16>(forward) : kernel_of<DTYPE_BF16>(forward);
    int shared_bytes = forward ? shared_bytes_of<DownShared>(gpu) : shared_bytes_of<DownBackwardShared>(gpu);
    return launch_shared(gpu, layout.tiles_down * layout.tiles_across, BLOCK, shared_bytes, error, kernel, d);
}

bool gpu_lora_dropout(Gpu *gpu, const OpCall *call, Error *error) {
    const LoraParams *params = &call->params.lora;
    DroppedDown d = {};
    LoraSegment ranks = {};
    for (int i = 0; i < params->count; i++) {
        for (int first = 0, rank = params->segments[i].rank; first < rank; first += SLICE_RANKS) {
            if (d.count == SLICES) {
                if (!launch_slices(gpu, call, d, ranks, error))
                    return false;
                d = {};
                ranks.first_rank += ranks.rank;
                ranks.rank = 0;
            }
            Slice slice = {ranks.rank, (int)min_i64(SLICE_RANKS, rank - first), lora_dropout(params, i),
                           first == 0 || d.count == 0};
            d.slices[d.count++] = slice;
            ranks.rank += slice.ranks;
        }
    }
    return launch_slices(gpu, call, d, ranks, error);
}

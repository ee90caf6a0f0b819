// Streams tiles of 16-bit matrices through shared memory, and multiplies them in squares of 16 x 16.
#pragma once

#include "kernels/cuda/fragments.cuh"

enum { SIDE = 16, WARPS = BLOCK / WARP };
typedef Operand<SIDE> Square;

// A rectangle of a matrix, in whole packs. It reads as zero beyond its edges.
struct Tile {
    uint16_t *data;
    int64_t stride;
    int rows, cols;
};

DEVICE int warp_number() {
    return (int)threadIdx.x / WARP;
}

// As much of that rectangle as lies within the matrix, which may be none.
DEVICE Tile tile_of(const Matrix &m, int row, int rows, int col, int cols) {
    int rows_left = (int)m.rows - row, cols_left = (int)m.cols - col;
    if (rows_left <= 0 || cols_left <= 0)
        return {};
    return {(uint16_t *)m.data + row * m.stride + col, m.stride, rows < rows_left ? rows : rows_left,
            cols < cols_left ? cols : cols_left};
}

// The block starts to fill `to` from (row, col) on, in a tile that is not empty.
template <int ROWS, int COLS>
DEVICE void start_copy(SharedRow<COLS> (&to)[ROWS], const Tile &tile, int row, int col) {
    constexpr int row_packs = COLS / PACK, rows_at_once = BLOCK / row_packs;
    int r = (int)threadIdx.x / row_packs, c = (int)threadIdx.x % row_packs * PACK;
    const uint16_t *from = tile.data + (row + r) * tile.stride + col + c;
    UNROLLED(i, (ROWS + rows_at_once - 1) / rows_at_once) {
        bool present = row + r < tile.rows && col + c < tile.cols;
        if (ROWS % rows_at_once == 0 || r < ROWS)
            ptx_start_copy(&to[r].v[c], present ? from : tile.data, present);
        r += rows_at_once;
        from += rows_at_once * tile.stride;
    }
}

// A ring of stages, of which all but one are being filled. It comes last in a kernel's shared memory, because
// Turing, whose copies are not asynchronous, has room for only two.
template <typename Stage, int STAGES> struct Ring {
    static constexpr int TURING_STAGES = 2, TURING_SAVED_BYTES = (STAGES - TURING_STAGES) * sizeof(Stage);
    Stage stages[STAGES];
};

template <typename Shared> static int shared_bytes_of(const Gpu *gpu) {
    bool is_turing = gpu->device.info.compute_capability < 80;
    return (int)sizeof(Shared) - (is_turing ? decltype(Shared::ring)::TURING_SAVED_BYTES : 0);
}

// Calls fill(stage, step) well before use(stage, step), for each step, with a barrier before each use.
// prepare() runs while the first copies are under way.
template <typename Stage, int STAGES, typename Fill, typename Prepare, typename Use>
DEVICE void run_steps(Ring<Stage, STAGES> &ring, int steps, Fill fill, Prepare prepare, Use use) {
    const int stages = ptx_is_after_turing() ? STAGES : ring.TURING_STAGES;
    auto start = [&](int step) {
        if (step < steps)
            fill(ring.stages[step % stages], step);
        ptx_commit_copies();
    };
    for (int step = 0; step < stages - 1; step++)
        start(step);
    prepare();
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        ptx_await_copies<STAGES - 2>();
        __syncthreads();
        start(step + stages - 1);
        use(ring.stages[step % stages], step);
    }
}

// The square at `col` of the 16 rows from `rows` on, or its transpose.
template <int COLS>
DEVICE Square shared_square(const SharedRow<COLS> *rows, int col, bool transposed = false) {
    int lane = (int)threadIdx.x % WARP, first = lane / 8 % 2 * 8, second = lane / 16 * 8;
    Square square;
    ptx_load_matrices(square.pairs[0],
                      &rows[lane % 8 + (transposed ? second : first)].v[col + (transposed ? first : second)],
                      transposed);
    return square;
}

DEVICE Square load_square(const Tile &tile, int row, int col) {
    const uint16_t *from = tile.data + lane_row(0) * tile.stride + lane_col();
    Square square = {};
    UNROLLED(half, 2) UNROLLED(j, 2) if (row + lane_row(half) < tile.rows && col + 8 * j < tile.cols) {
        square.pairs[0][2 * j + half] =
            __ldg((const uint32_t *)&from[(row + 8 * half) * tile.stride + col + 8 * j]);
    }
    return square;
}

DEVICE Square transpose(const Square &square) {
    Square result;
    UNROLLED(i, 4) result.pairs[0][i] = ptx_transpose(square.pairs[0][i % 2 * 2 + i / 2]);
    return result;
}

// sums += a b^T.
template <DType TYPE> DEVICE void add_product(Sums<SIDE> &sums, const Square &a, const Square &b) {
    UNROLLED(j, 2) multiply<TYPE>(sums.v[j], a.pairs[0], b.pairs[0][j], b.pairs[0][j + 2]);
}

// Stores those of the sums that are within `rows` and `cols`.
DEVICE void store_sums(float *to, int64_t stride, int rows, int cols, const Sums<SIDE> &sums) {
    UNROLLED(half, 2) UNROLLED(j, 2) if (lane_row(half) < rows && 8 * j < cols) {
        *(float2 *)&to[lane_row(half) * stride + 8 * j + lane_col()] = {sums.v[j][2 * half],
                                                                        sums.v[j][2 * half + 1]};
    }
}

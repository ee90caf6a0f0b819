// The int8 product on tensor cores, finished in the same kernel so that its sums never reach global memory.
//
// A block makes a tile of the output. It walks the depth in stages of STAGE_DEPTH, which arrive in shared
// memory STAGES - 1 ahead of their use. Each warp multiplies every second strip of 16 rows by 64 columns.
#include "kernels/cuda/int8_finish.cuh"

constexpr int STAGE_DEPTH = QUANT_GROUP, STAGES = 4, CHUNK = 16, STEP_DEPTH = 32;
enum { WARP_COLS = 64, WARPS_ACROSS = SPAN / WARP_COLS, WARPS_DOWN = BLOCK / WARP / WARPS_ACROSS };
enum { MOST_STRIPS = TILE_ROWS / WARPS_DOWN / WARP_ROWS, SHORT_ROWS = TILE_ROWS / 2 };

struct Stage {
    uint8_t x[TILE_ROWS * STAGE_DEPTH], w[SPAN * STAGE_DEPTH];
};

struct Shared {
    union {
        Stage stages[STAGES];
        int4 sums[TILE_ROWS / 2][SPAN / 4];
    };
    TileColumns columns;
};

// Element i of v[strip][2 * j + e] is in column 16 * j + 2 * lane_col() + 2 * (i % 2) + e. That gives a lane
// four neighbouring columns, and is the order in which a transposing ldmatrix delivers bytes.
struct WarpSums {
    int32_t v[MOST_STRIPS][WARP_COLS / 8][4];
};

// Where a chunk of 16 bytes lies in a stage. The eight rows that ldmatrix reads together are in different
// banks.
template <int ROW_BYTES> DEVICE int chunk_offset(int row, int chunk) {
    return row * ROW_BYTES + (chunk ^ (ROW_BYTES == STAGE_DEPTH ? row / 2 % 4 : row % 8)) * CHUNK;
}

// A thread's share of the copies of one operand: a chunk of each of some rows. Rows and columns past the
// matrix repeat its last ones.
template <int ROWS, int ROW_BYTES> struct Copier {
    static constexpr int ACROSS = ROW_BYTES / CHUNK, APART = BLOCK / ACROSS, COUNT = ROWS / APART;
    const uint8_t *from;
    uint32_t offsets[COUNT];
    int to;

    // The first `rows` and `cols` from `corner` exist. With a `run`, each 16 rows are stored as their even
    // runs of that many rows, and then their odd ones.
    __device__ __forceinline__ Copier(const uint8_t *corner, int64_t stride, int64_t rows, int64_t cols,
                                      int run)
        : from(corner) {
        int row = (int)threadIdx.x / ACROSS, chunk = (int)threadIdx.x % ACROSS;
        to = chunk_offset<ROW_BYTES>(row, chunk);
        if (run)
            row = row / 16 * 16 + row % 8 / run * 2 * run + row / 8 % 2 * run + row % run;
        UNROLLED(i, COUNT) {
            offsets[i] =
                (uint32_t)(within(row + i * APART, rows) * stride + within(chunk, cols / CHUNK) * CHUNK);
        }
    }

    __device__ __forceinline__ void copy(uint8_t *stage, int64_t advance, bool present) {
        UNROLLED(i, COUNT) {
            if (present)
                ptx_start_copy(stage + to + i * APART * ROW_BYTES, from + offsets[i], true);
        }
        from += advance;
    }
};

template <int STRIPS> struct Fragments { uint32_t x[STRIPS][4], w[WARP_COLS / 16][4]; };

template <bool BACKWARD, int STRIPS> DEVICE Fragments<STRIPS> load_fragments(const Stage &stage, int step) {
    int lane = (int)threadIdx.x % WARP, warp = (int)threadIdx.x / WARP;
    int down = warp / WARPS_ACROSS, across = warp % WARPS_ACROSS;
    Fragments<STRIPS> f;
    const uint8_t *x =
        stage.x + chunk_offset<STAGE_DEPTH>(down * WARP_ROWS + lane % 16, 2 * step + lane / 16);
    UNROLLED(i, STRIPS) ptx_load_matrices(f.x[i], x + i * WARPS_DOWN * WARP_ROWS * STAGE_DEPTH, false);
    UNROLLED(j, WARP_COLS / 16) {
        int offset = BACKWARD ? chunk_offset<SPAN>(lane, 4 * across + j) + step * STEP_DEPTH * SPAN
                              : chunk_offset<STAGE_DEPTH>(across * WARP_COLS + lane / 16 * 8 + lane % 8,
                                                          2 * step + lane / 8 % 2) +
                                    j * 16 * STAGE_DEPTH;
        ptx_load_matrices(f.w[j], stage.w + offset, BACKWARD);
    }
    return f;
}

// ldmatrix transposes pairs of bytes, so in the backward product each register holds two depths of an even
// column and of an odd one. Two such registers give each column the four depths that the product takes.
template <bool BACKWARD, int STRIPS>
DEVICE void multiply_fragments(WarpSums &sums, const Fragments<STRIPS> &f) {
    UNROLLED(j, WARP_COLS / 16) UNROLLED(odd, 2) {
        const uint32_t *w = f.w[j], picks = odd ? 0x7531 : 0x6420;
        uint32_t low = BACKWARD ? __byte_perm(w[0], w[1], picks) : w[2 * odd];
        uint32_t high = BACKWARD ? __byte_perm(w[2], w[3], picks) : w[2 * odd + 1];
        UNROLLED(i, STRIPS) ptx_multiply_bytes(sums.v[i][2 * j + odd], f.x[i], low, high);
    }
}

template <bool BACKWARD, int ROWS>
DEVICE void multiply_tile(WarpSums &sums, Shared &shared, const Int8Product &p, Tile tile) {
    constexpr int STRIPS = ROWS / WARPS_DOWN / WARP_ROWS;
    int64_t cols_left = p.out.cols - tile.col;
    Copier<ROWS, STAGE_DEPTH> x(quant_row(&p.x, tile.row), p.x.stride, p.x.rows - tile.row, STAGE_DEPTH, 0);
    Copier<BACKWARD ? STAGE_DEPTH : SPAN, BACKWARD ? SPAN : STAGE_DEPTH> w(
        BACKWARD ? quant_row(&p.w, 0) + tile.col : quant_row(&p.w, tile.col), p.w.stride,
        BACKWARD ? STAGE_DEPTH : cols_left, BACKWARD ? cols_left : STAGE_DEPTH, BACKWARD ? 2 : 1);
    unsigned count = (unsigned)(p.x.cols / STAGE_DEPTH);
    auto fetch = [&](unsigned number) {
        Stage &stage = shared.stages[number % STAGES];
        x.copy(stage.x, STAGE_DEPTH, number < count);
        w.copy(stage.w, BACKWARD ? STAGE_DEPTH * p.w.stride : STAGE_DEPTH, number < count);
        ptx_commit_copies();
    };
    UNROLLED(i, STAGES - 1) fetch(i);
    stage_columns(shared.columns, p, tile);

    // A stage's second step is multiplied after the next barrier, which leaves the tensor cores work to do
    // while the next fragments load.
    Fragments<STRIPS> second;
    auto take_stage = [&](unsigned number, bool follows_one) {
        ptx_await_copies<STAGES - 2>();
        __syncthreads();
        const Stage &stage = shared.stages[number % STAGES];
        Fragments<STRIPS> first = load_fragments<BACKWARD, STRIPS>(stage, 0);
        if (follows_one)
            multiply_fragments<BACKWARD>(sums, second);
        fetch(number + STAGES - 1);
        second = load_fragments<BACKWARD, STRIPS>(stage, 1);
        multiply_fragments<BACKWARD>(sums, first);
    };
    take_stage(0, false);
#pragma unroll 1
    for (unsigned number = 1; number < count; number++)
        take_stage(number, true);
    multiply_fragments<BACKWARD>(sums, second);
}

// Passes the upper or lower 8 rows of every strip through shared memory, to the warp that finishes the strip.
// All 16 would not fit.
DEVICE Span regrouped(Shared &shared, const WarpSums &sums, int half) {
    int warp = (int)threadIdx.x / WARP, down = warp / WARPS_ACROSS, across = warp % WARPS_ACROSS;
    int row = lane_row(0), swizzle = row % 2 * 5; // avoids bank conflicts both ways
    __syncthreads();
    UNROLLED(i, MOST_STRIPS) UNROLLED(j, WARP_COLS / 16) {
        const int32_t *even = &sums.v[i][2 * j][2 * half], *odd = &sums.v[i][2 * j + 1][2 * half];
        int chunk = (across * WARP_COLS + 16 * j + 2 * lane_col()) / 4;
        shared.sums[(i * WARPS_DOWN + down) * 8 + row][chunk ^ swizzle] =
            int4{even[0], odd[0], even[1], odd[1]};
    }
    __syncthreads();
    const int4 *from = shared.sums[warp * 8 + row];
    Span span;
    UNROLLED(p, SPAN_PACKS) {
        span.packs[p] = pack_of_sums(from[span_col(p) / 4 ^ swizzle], from[(span_col(p) / 4 + 1) ^ swizzle]);
    }
    return span;
}

// Tall tiles come first, down bands of rows, so that the blocks that run together share rows and columns in
// the L2 cache. Short tiles cover the rows that are left.
struct Tiling {
    int across, tall_down, short_down, band;
};

DEVICE Tile tile_of(Tiling t, int number) {
    int past_tall = number - t.tall_down * t.across;
    if (past_tall >= 0)
        return {t.tall_down * TILE_ROWS + past_tall % t.short_down * SHORT_ROWS,
                past_tall / t.short_down * SPAN};
    int first = number / (t.band * t.across) * t.band, place = number - first * t.across;
    int band = t.band < t.tall_down - first ? t.band : t.tall_down - first;
    return {(first + place % band) * TILE_ROWS, place / band * SPAN};
}

static __global__ void __launch_bounds__(BLOCK, 1) int8_product_kernel(Int8Product p, Tiling tiling) {
    if (!ptx_is_after_turing()) // never launched there, so not worth compiling
        return;
    Shared &shared = *(Shared *)ptx_shared_memory();
    Tile tile = tile_of(tiling, (int)blockIdx.x);
    bool tall = (int)blockIdx.x < tiling.tall_down * tiling.across;
    WarpSums sums = {};
    if (tall && p.backward)
        multiply_tile<true, TILE_ROWS>(sums, shared, p, tile);
    else if (tall)
        multiply_tile<false, TILE_ROWS>(sums, shared, p, tile);
    else if (p.backward)
        multiply_tile<true, SHORT_ROWS>(sums, shared, p, tile);
    else
        multiply_tile<false, SHORT_ROWS>(sums, shared, p, tile);
    Span spans[2];
    UNROLLED(half, 2) spans[half] = regrouped(shared, sums, half);
    if (tall || threadIdx.x / WARP * WARP_ROWS < SHORT_ROWS)
        finish_strip(p, shared.columns, strip_of(tile), spans);
}

// One block fills a multiprocessor. Where the last wave of blocks would leave half of them idle, its rows go
// to short tiles.
static Tiling tiling_of(const Matrix &out, int64_t multiprocessors) {
    const int64_t most_band = 16;
    int64_t across = divide_up(out.cols, SPAN), down = divide_up(out.rows, TILE_ROWS);
    int64_t in_full_waves = down * across / multiprocessors * multiprocessors;
    int64_t tall = in_full_waves / across,
            rest = divide_up(max_i64(0, out.rows - tall * TILE_ROWS), SHORT_ROWS);
    if ((tall + rest) * across > in_full_waves + multiprocessors)
        tall = down, rest = 0;
    return {(int)across, (int)tall, (int)rest, (int)(tall ? even_part(tall, most_band, 1) : 0)};
}

bool gpu_multiply_int8(Gpu *gpu, const Int8Product *p, Error *error) {
    static_assert(sizeof(Shared) <= MOST_SHARED_BYTES);
    Tiling tiling = tiling_of(p->out, gpu->multiprocessors);
    return launch_shared(gpu, (int64_t)(tiling.tall_down + tiling.short_down) * tiling.across, BLOCK,
                         sizeof(Shared), error, int8_product_kernel, *p, tiling);
}

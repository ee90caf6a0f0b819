// The kernel that finishes cuBLASLt's int8 product, and a fallback for that product.
#include "kernels/cuda/int8_finish.cuh"

// A block holds a square of bytes as words, with a spare word a row that spreads a column over the banks.
enum { SIDE = QUANT_GROUP, SIDE_WORDS = SIDE / 4, ROW_THREADS = BLOCK / SIDE };
typedef uint32_t Square[SIDE][SIDE_WORDS + 1];

// Rows past the end repeat the last one.
DEVICE void load_square(Square square, const Matrix &m, int64_t first_row, int64_t first_col) {
    unsigned row = threadIdx.x / ROW_THREADS, word = threadIdx.x % ROW_THREADS * 4;
    int64_t source = first_row + row < m.rows ? first_row + row : m.rows - 1;
    uint4 words = *(const uint4 *)(quant_row(&m, source) + first_col + 4 * word);
    square[row][word] = words.x;
    square[row][word + 1] = words.y;
    square[row][word + 2] = words.z;
    square[row][word + 3] = words.w;
}

// A block makes a square of the sums, and a thread every 16th row and column of that.
static __global__ void multiply_bytes_kernel(Matrix sums, Matrix a, Matrix b) {
    enum { APART = 16, OWN = SIDE / APART };
    __shared__ Square left, right;
    unsigned across = (unsigned)(b.rows / SIDE), row = threadIdx.x / APART, col = threadIdx.x % APART;
    int64_t first_row = (int64_t)(blockIdx.x / across) * SIDE,
            first_col = (int64_t)(blockIdx.x % across) * SIDE;
    int own[OWN * OWN] = {};
    for (int64_t depth = 0; depth < a.cols; depth += SIDE) {
        load_square(left, a, first_row, depth);
        load_square(right, b, first_col, depth);
        __syncthreads();
        for (int word = 0; word < SIDE_WORDS; word++) {
#pragma unroll
            for (int i = 0; i < OWN * OWN; i++)
                own[i] = __dp4a((int)left[row + i / OWN * APART][word],
                                (int)right[col + i % OWN * APART][word], own[i]);
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < OWN * OWN; i++) {
        int64_t r = first_row + row + i / OWN * APART;
        if (r < sums.rows)
            ((int32_t *)sums.data)[r * sums.stride + first_col + col + i % OWN * APART] = own[i];
    }
}

bool gpu_multiply_bytes(Gpu *gpu, Matrix sums, Matrix a, Matrix b, Error *error) {
    return launch(gpu, divide_up(a.rows, SIDE) * (b.rows / SIDE), BLOCK, error, multiply_bytes_kernel, sums,
                  a, b);
}

static __global__ void __launch_bounds__(BLOCK) finish_kernel(Int8Product p, Matrix sums, int64_t first_col) {
    __shared__ TileColumns columns;
    unsigned across = (unsigned)(sums.cols + SPAN - 1) / SPAN;
    int64_t col = (int64_t)(blockIdx.x % across) * SPAN;
    Tile tile = {(int64_t)(blockIdx.x / across) * TILE_ROWS, first_col + col}, strip = strip_of(tile);
    stage_columns(columns, p, tile);
    Span spans[2];
    UNROLLED(half, 2) UNROLLED(pack, SPAN_PACKS) {
        const int32_t *row =
            (const int32_t *)sums.data + within(strip.row + lane_row(half), sums.rows) * sums.stride;
        const int4 *from = (const int4 *)row + 2 * within((col + span_col(pack)) / PACK, sums.cols / PACK);
        spans[half].packs[pack] = pack_of_sums(from[0], from[1]);
    }
    __syncthreads();
    finish_strip(p, columns, strip, spans);
}

bool gpu_finish_int8(Gpu *gpu, const Int8Product *p, Matrix sums, int64_t first_col, Error *error) {
    return launch(gpu, divide_up(sums.rows, TILE_ROWS) * divide_up(sums.cols, SPAN), BLOCK, error,
                  finish_kernel, *p, sums, first_col);
}

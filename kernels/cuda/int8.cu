// The kernels before and after cuBLASLt's int8 product, and a fallback for that product.
#include "kernels/cuda/pack.cuh"

extern "C" {
#include "kernels/cuda/quantized.h"
}

static __global__ void gather_row_scales_kernel(float *scales, Matrix codes, int64_t k) {
    int64_t row = thread_number();
    if (row < codes.rows)
        scales[row] = *quant_scales(&codes, QUANT_ROTATED, k, row);
}

bool gpu_gather_row_scales(Gpu *gpu, Matrix scales, Matrix codes, int64_t k, Error *error) {
    return launch_threads(gpu, codes.rows, error, gather_row_scales_kernel, (float *)scales.data, codes, k);
}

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

static __global__ void transpose_bytes_kernel(Matrix to, Matrix from) {
    __shared__ Square square;
    unsigned across = (unsigned)(from.cols / SIDE);
    int64_t first_row = (int64_t)(blockIdx.x / across) * SIDE,
            first_col = (int64_t)(blockIdx.x % across) * SIDE;
    load_square(square, from, first_row, first_col);
    __syncthreads();
    unsigned col = threadIdx.x / ROW_THREADS, row = threadIdx.x % ROW_THREADS * 16;
    uint32_t words[4] = {};
#pragma unroll
    for (int i = 0; i < 16; i++)
        words[i / 4] |= (square[row + i][col / 4] >> (col % 4 * 8) & 255) << (i % 4 * 8);
    *(uint4 *)(quant_row(&to, first_col + col) + first_row + row) =
        uint4{words[0], words[1], words[2], words[3]};
}

bool gpu_transpose_bytes(Gpu *gpu, Matrix to, Matrix from, Error *error) {
    return launch(gpu, from.rows / SIDE * (from.cols / SIDE), BLOCK, error, transpose_bytes_kernel, to, from);
}

DEVICE float plus_lane(float value, int distance) {
    return value + __shfl_xor_sync(ALL_LANES, value, distance);
}

// The H of kernels/quantized.h, on the packs of a warp, all of whose lanes take part.
DEVICE Pack rotated(Pack pack, int width) {
    float *v = pack.v;
    float halves[] = {(v[0] + v[1] + v[2] + v[3]) / 2, (v[4] + v[5] + v[6] + v[7]) / 2};
    EACH(i) v[i] = halves[i / 4] - v[i];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        float half = plus_lane(v[i] + v[i + 4], 1) / 2;
        v[i] = half - v[i];
        v[i + 4] = half - v[i + 4];
    }
    EACH(i) v[i] = plus_lane(plus_lane(v[i], 2), 4) / 2 - v[i];
    if (width == WIDEST_ROTATION) {
        EACH(i) v[i] = plus_lane(plus_lane(v[i], 8), 16) / 2 - v[i];
    }
    return pack;
}

DEVICE Pack load_rotated(const Matrix &x, const Int8Side &side, int64_t col) {
    Pack pack = load(x, blockIdx.x, col), scales = load(side.scales, 0, col);
    EACH(i) pack.v[i] *= scales.v[i];
    return rotated(pack, side.rotation);
}

// A value that is not finite makes the step infinite, and so the whole row of the result not finite.
static __global__ void round_kernel(Matrix bytes, float *steps, Matrix x, Int8Side side) {
    int64_t whole_warps = (x.cols + WARP * PACK - 1) / (WARP * PACK) * (WARP * PACK);
    float largest = LEAST_MAXIMUM;
    EACH_PACK_OF_ROW(col, whole_warps) {
        Pack pack = load_rotated(x, side, col);
        EACH(i) largest = is_finite(pack.v[i]) ? fmaxf(largest, fabsf(pack.v[i])) : INFINITY;
    }
    float step = block_max(largest) / LARGEST_INT8, inverse = 1 / step;
    if (threadIdx.x == 0)
        steps[blockIdx.x] = step;
    EACH_PACK_OF_ROW(col, whole_warps) {
        Pack pack = load_rotated(x, side, col);
        uint64_t codes = 0;
        // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
        EACH(i) codes |= (uint64_t)(__float_as_uint(pack.v[i] * inverse + 0x1.8p23F) & 255) << 8 * i;
        if (col < x.cols)
            *(uint64_t *)(quant_row(&bytes, blockIdx.x) + col) = codes;
    }
}

bool gpu_round_to_int8(Gpu *gpu, Matrix bytes, float *steps, Matrix x, Int8Side side, Error *error) {
    return launch_rows(gpu, x, error, round_kernel, bytes, steps, x, side);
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

static __global__ void finish_kernel(Int8Result r) {
    int64_t row, col;
    bool inside = find_pack(r.out.rows, r.out.cols, &row, &col);
    Pack pack = pack_of(0);
    if (inside) {
        const uint4 *from = (const uint4 *)((const int32_t *)r.sums.data + row * r.sums.stride + col);
        uint4 low = from[0], high = from[1];
        uint32_t sums[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        EACH(i) pack.v[i] = (float)(int32_t)sums[i] * r.steps[row];
    }
    pack = rotated(pack, r.side.rotation);
    if (!inside)
        return;
    Pack scales = load(r.side.scales, 0, col);
    Pack bias = load_or(r.bias, 0, col, 0), before = r.accumulate ? load(r.out, row, col) : pack_of(0);
    EACH(i) pack.v[i] = pack.v[i] * scales.v[i] + bias.v[i] + before.v[i];
    store(r.out, row, col, pack);
}

bool gpu_finish_int8(Gpu *gpu, const Int8Result *result, Error *error) {
    return launch_packs(gpu, result->out, error, finish_kernel, *result);
}

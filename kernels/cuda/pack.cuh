// What the kernels share: loads and stores of eight neighbouring elements, and sums in a fixed order.
//
// A matrix's type and a pack's alignment are looked at when the kernel runs, so one kernel serves every mix
// of types. Kernels that move much of a step's data avoid that cost through operand.cuh.
#pragma once

#include "kernels/cuda/launch.cuh"

extern "C" {
#include "base/memory.h"
#include "kernels/cuda/kernels.h"
}

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <float.h>

#define DEVICE static __device__ __forceinline__
#define UNROLLED(i, count) \
    _Pragma("unroll") for (int i = 0; i < (count); i++) // NOLINT(bugprone-macro-parentheses)
#define EACH(i) UNROLLED(i, PACK)

enum { PACK = 8, WARP = 32, BLOCK = 256 };
#define ALL_LANES 0xffffffffU

struct Pack {
    float v[PACK];
};

DEVICE Pack pack_of(float value) {
    Pack pack;
    EACH(i) pack.v[i] = value;
    return pack;
}

DEVICE bool is_narrow(DType type) {
    return type == DTYPE_BF16 || type == DTYPE_F16;
}

// The bf16 or fp16 value in the low half.
DEVICE float widen(DType type, uint32_t bits) {
    return type == DTYPE_F16 ? __half2float(__half_raw{(uint16_t)bits}) : __uint_as_float(bits << 16);
}

// Two bf16 or fp16 values, the first in the low half.
DEVICE uint32_t narrow(DType type, float first, float second) {
    if (type == DTYPE_F16) {
        __half2_raw raw = __floats2half2_rn(first, second);
        return raw.x | (uint32_t)raw.y << 16;
    }
    __nv_bfloat162_raw raw = __floats2bfloat162_rn(first, second);
    return raw.x | (uint32_t)raw.y << 16;
}

DEVICE Pack widen_pack(DType type, uint4 bits) {
    uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};
    Pack pack;
    EACH(i) pack.v[i] = widen(type, pairs[i / 2] >> (i % 2 * 16));
    return pack;
}

DEVICE uint4 narrow_pack(DType type, const Pack &pack) {
    const float *v = pack.v;
    return {narrow(type, v[0], v[1]), narrow(type, v[2], v[3]), narrow(type, v[4], v[5]),
            narrow(type, v[6], v[7])};
}

DEVICE float load_one(const Matrix &m, int64_t row, int64_t col) {
    int64_t index = row * m.stride + col;
    return is_narrow(m.type) ? widen(m.type, ((const uint16_t *)m.data)[index])
                             : ((const float *)m.data)[index];
}

DEVICE void store_one(const Matrix &m, int64_t row, int64_t col, float value) {
    int64_t index = row * m.stride + col;
    if (is_narrow(m.type))
        ((uint16_t *)m.data)[index] = (uint16_t)narrow(m.type, value, 0);
    else
        ((float *)m.data)[index] = value;
}

// How many elements of the pack at `col` come before `end`.
DEVICE int pack_count(int64_t col, int64_t end) {
    return end - col < PACK ? (int)(end - col) : PACK;
}

DEVICE bool is_whole(const void *address, int count) {
    return count == PACK && (uintptr_t)address % 16 == 0;
}

// Elements past the end of the row are zero.
DEVICE Pack load(const Matrix &m, int64_t row, int64_t col) {
    int64_t index = row * m.stride + col;
    int count = pack_count(col, m.cols);
    Pack pack;
    if (is_narrow(m.type)) {
        const uint16_t *from = (const uint16_t *)m.data + index;
        if (is_whole(from, count)) {
            pack = widen_pack(m.type, *(const uint4 *)from);
        } else {
            EACH(i) pack.v[i] = i < count ? widen(m.type, from[i]) : 0;
        }
    } else {
        const float *from = (const float *)m.data + index;
        if (is_whole(from, count)) {
            float4 low = ((const float4 *)from)[0], high = ((const float4 *)from)[1];
            pack = {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
        } else {
            EACH(i) pack.v[i] = i < count ? from[i] : 0;
        }
    }
    return pack;
}

// For an operand that may be absent, or per-sample.
DEVICE Pack load_or(const Matrix &m, int64_t row, int64_t col, float absent) {
    if (m.rows == 0)
        return pack_of(absent);
    return load(m, row < m.rows ? row : row % m.rows, col);
}

// __stwb is an ordinary store that stays whole. nvcc splits a plain one, to share code with the scalar path.
DEVICE void store(const Matrix &m, int64_t row, int64_t col, const Pack &pack) {
    int64_t index = row * m.stride + col;
    int count = pack_count(col, m.cols);
    const float *v = pack.v;
    if (is_narrow(m.type)) {
        uint16_t *to = (uint16_t *)m.data + index;
        uint4 bits = narrow_pack(m.type, pack);
        if (is_whole(to, count)) {
            __stwb((uint4 *)to, bits);
        } else {
            uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};
            EACH(i) if (i < count) to[i] = (uint16_t)(pairs[i / 2] >> (i % 2 * 16));
        }
    } else {
        float *to = (float *)m.data + index;
        if (is_whole(to, count)) {
            __stwb((float4 *)to, float4{v[0], v[1], v[2], v[3]});
            __stwb((float4 *)to + 1, float4{v[4], v[5], v[6], v[7]});
        } else {
            EACH(i) if (i < count) to[i] = v[i];
        }
    }
}

DEVICE Matrix columns(Matrix m, int64_t first, int64_t count) {
    m.data = (char *)m.data + first * (is_narrow(m.type) ? 2 : 4);
    m.cols = count;
    return m;
}

DEVICE bool is_finite(float x) {
    return fabsf(x) <= FLT_MAX;
}

// x + gate * y, with the same bits in every kernel.
DEVICE Pack gated_sum(Pack x, const Pack &gate, const Pack &y) {
    EACH(i) x.v[i] = fmaf(gate.v[i], y.v[i], x.v[i]);
    return x;
}

DEVICE float sigmoid(float x) {
    return __fdividef(1, 1 + exp2f(-1.44269504F * x));
}

// The input pixel under one of the nine taps of a convolution's output pixel, or -1 outside the image.
DEVICE int64_t tap_pixel(const ImageParams &image, int64_t out_pixel, int tap) {
    int64_t y = out_pixel / image.out_width * image.stride - image.pad + tap / 3;
    int64_t x = out_pixel % image.out_width * image.stride - image.pad + tap % 3;
    return y >= 0 && y < image.height && x >= 0 && x < image.width ? y * image.width + x : -1;
}

// How many of its first `keys` keys a sample's attention may see. `key_counts` may be absent.
DEVICE int64_t visible_keys(const Matrix &key_counts, int64_t sample, int64_t keys) {
    int64_t count = key_counts.rows ? ((const int32_t *)key_counts.data)[sample * key_counts.stride] : keys;
    return count < keys ? count : keys;
}

// One thread for each pack.

DEVICE int64_t thread_number() {
    return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

// False for the spare threads of the last block.
DEVICE bool find_pack(int64_t rows, int64_t cols, int64_t *row, int64_t *col) {
    uint64_t packs = (uint64_t)(cols + PACK - 1) / PACK, number = (uint64_t)thread_number();
    *row = (int64_t)(number / packs);
    *col = (int64_t)(number % packs) * PACK;
    return *row < rows;
}

template <typename... Rest>
static bool launch_threads(Gpu *gpu, int64_t threads, Error *error, Rest... rest) {
    return launch(gpu, divide_up(threads, BLOCK), (int)min_i64(BLOCK, round_up(threads, WARP)), error,
                  rest...);
}

template <typename... Rest> static bool launch_packs(Gpu *gpu, const Matrix &m, Error *error, Rest... rest) {
    return launch_threads(gpu, m.rows * divide_up(m.cols, PACK), error, rest...);
}

// One block for each row. A kernel passes over its row several times; only the first pass misses the cache.

#define EACH_PACK_OF_ROW(col, cols)                                 \
    for (int64_t col = (int64_t)threadIdx.x * PACK; (col) < (cols); \
         (col) += (int64_t)blockDim.x * PACK) // NOLINT

static inline int row_threads(int64_t cols) {
    const int64_t packs_per_thread = 3;
    return (int)min_i64(BLOCK, round_up(divide_up(cols, PACK * packs_per_thread), WARP));
}

template <typename... Rest> static bool launch_rows(Gpu *gpu, const Matrix &m, Error *error, Rest... rest) {
    return launch(gpu, m.rows, row_threads(m.cols), error, rest...);
}

// Every thread takes part in these, and gets the same result.

// Over each run of `lanes` lanes, a power of two.
template <typename T> DEVICE T lane_sum(T value, int lanes) {
    for (int offset = lanes / 2; offset > 0; offset /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, offset);
    return value;
}

template <int N> DEVICE void lane_sums(float (&values)[N], int lanes) {
    for (int offset = lanes / 2; offset > 0; offset /= 2)
        _Pragma("unroll") for (float &value : values) value += __shfl_xor_sync(ALL_LANES, value, offset);
}

// Joins the values that the warps of the block hold.
template <typename T> DEVICE T join_warps(T value, bool largest) {
    __shared__ T of_warp[WARP]; // a block has at most WARP warps
    if (blockDim.x == WARP)
        return value;
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++)
        value = largest ? (of_warp[warp] > value ? of_warp[warp] : value) : value + of_warp[warp];
    __syncthreads(); // before the next call writes
    return value;
}

template <typename T> DEVICE T block_sum(T value) {
    return join_warps(lane_sum(value, WARP), false);
}

template <typename T> DEVICE double sum_of_parts(const T *parts, int64_t count) {
    double sum = 0;
    for (int64_t i = threadIdx.x; i < count; i += blockDim.x)
        sum += parts[i];
    return block_sum(sum);
}

DEVICE float warp_max(float value, int lanes = WARP) {
    for (int offset = lanes / 2; offset > 0; offset /= 2)
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, offset));
    return value;
}

DEVICE float block_max(float value) {
    return join_warps(warp_max(value), true);
}

// Sees the packs of a whole block as rows of `lanes` packs, and gives thread i the sum of column i, or zero
// past the last. Every thread takes part. A second call must wait at a barrier first.
DEVICE float sum_down_block(const Pack &pack, int lanes) {
    __shared__ float values[BLOCK * PACK];
    EACH(i) values[threadIdx.x * PACK + i] = pack.v[i];
    __syncthreads();
    int width = lanes * PACK, col = (int)threadIdx.x;
    float sum = 0;
    for (int i = col; col < width && i < BLOCK * PACK; i += width)
        sum += values[i];
    return sum;
}

// Rounds rows to e4m3, for cuBLASLt's fp8 product.
#include "kernels/cuda/operand.cuh"

extern "C" {
#include "kernels/cuda/fp8.h"
}

#include <cuda_fp8.h>

DEVICE uint4 times(uint4 bits, const float *factors) {
    float4 low = __ldg((const float4 *)factors), high = __ldg((const float4 *)factors + 1);
    Pack pack = widen_pack(DTYPE_BF16, bits),
         by = {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    EACH(i) pack.v[i] *= by.v[i];
    return narrow_pack(DTYPE_BF16, pack);
}

DEVICE uint2 to_e4m3(const Pack &pack, float factor) {
    auto pair = [&](int i) -> uint32_t {
        return __nv_cvt_float2_to_fp8x2({pack.v[i] * factor, pack.v[i + 1] * factor}, __NV_SATFINITE,
                                        __NV_E4M3);
    };
    return {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
}

// The largest magnitude in the block, or infinity if there is a NaN. Bits are compared, since fmaxf would
// lose it.
DEVICE float largest_of_row(const uint4 (&held)[FP8_THREAD_PACKS]) {
    __shared__ float of_warp[FP8_MOST_THREADS / WARP];
    uint32_t most = 0; // shifted left, past the sign
#pragma unroll
    for (uint4 bits : held) {
        uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};
        EACH(i) {
            uint32_t magnitude = pairs[i / 2] << (i % 2 ? 1 : 17);
            most = magnitude > most ? magnitude : most;
        }
    }
    float own = widen(DTYPE_BF16, most >> 17), largest = warp_max(is_finite(own) ? own : INFINITY);
    unsigned lane = threadIdx.x % WARP;
    if (lane == 0)
        of_warp[threadIdx.x / WARP] = largest;
    __syncthreads();
    return warp_max(lane < blockDim.x / WARP ? of_warp[lane] : 0);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define EACH_HELD(i, col)                                                                  \
    _Pragma("unroll") for (unsigned i = 0, col = threadIdx.x * PACK; i < FP8_THREAD_PACKS; \
                           i++, col += blockDim.x * PACK) if (col < cols)
// NOLINTEND(bugprone-macro-parentheses)

// A block reads a row once, and holds it in registers as bf16. In the fast case, its loads are all in flight
// together.
template <bool FAST>
static __global__ void __launch_bounds__(FP8_MOST_THREADS) round_to_fp8_kernel(Fp8Operands p) {
    unsigned row = blockIdx.x, cols = (unsigned)p.x.cols;
    uint4 held[FP8_THREAD_PACKS] = {};
    EACH_HELD(i, col) {
        held[i] = FAST ? *(const uint4 *)address_of(p.x, sizeof(uint16_t), row, col)
                       : narrow_pack(DTYPE_BF16, load(p.x, row, col));
    }
    for (int64_t j = thread_number(); j < p.weights.rows; j += (int64_t)gridDim.x * blockDim.x)
        p.weight_scales[j] = p.depth_scales ? 1 : *quant_scales(&p.weights, QUANT_E4M3, cols, j);
    if (p.depth_scales) {
        EACH_HELD(i, col) held[i] = times(held[i], p.depth_scales + col);
    }
    float scale = fp8_row_scale(largest_of_row(held)), inverse = 1 / scale;
    if (threadIdx.x == 0)
        p.x_scales[row] = scale;
    EACH_HELD(i, col) {
        *(uint2 *)(quant_row(&p.x_codes, row) + col) = to_e4m3(widen_pack(DTYPE_BF16, held[i]), inverse);
    }
}

bool gpu_round_to_fp8(Gpu *gpu, const Fp8Operands *p, Error *error) {
    int threads = (int)round_up(divide_up(p->x.cols, (int64_t)PACK * FP8_THREAD_PACKS), WARP);
    bool fast = suit_fast_case(DTYPE_BF16, {p->x});
    return launch(gpu, p->x.rows, threads, error,
                  fast ? round_to_fp8_kernel<true> : round_to_fp8_kernel<false>, *p);
}

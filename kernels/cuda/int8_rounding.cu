// Rounds the left side of an int8 product.
#include "kernels/cuda/operand.cuh"
#include "kernels/cuda/rotation.cuh"

extern "C" {
#include "kernels/cuda/int8.h"
}

static __global__ void gather_row_scales_kernel(float *scales, Matrix codes, int64_t k) {
    int64_t row = thread_number();
    if (row < codes.rows)
        scales[row] = *quant_scales(&codes, QUANT_ROTATED, k, row);
}

bool gpu_gather_row_scales(Gpu *gpu, Matrix scales, Matrix codes, int64_t k, Error *error) {
    return launch_threads(gpu, codes.rows, error, gather_row_scales_kernel, (float *)scales.data, codes, k);
}

// With a span in every four lanes, this many threads hold 32768 columns.
enum { MOST_THREADS = 512 };

// A value that is not finite makes the result infinite, and so the step, and the whole row of the product
// not finite.
DEVICE float largest_magnitude(const Span &span) {
    float largest = 0, zero = 0;
    UNROLLED(p, SPAN_PACKS) EACH(i) {
        largest = fmaxf(largest, fabsf(span.packs[p].v[i]));
        zero = fmaf(span.packs[p].v[i], 0, zero);
    }
    return zero == 0 ? largest : INFINITY;
}

// Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
DEVICE uint32_t four_codes(const float *values, float inverse_step) {
    uint32_t codes[4];
    UNROLLED(i, 4) codes[i] = __float_as_uint(fmaf(values[i], inverse_step, 0x1.8p23F));
    return __byte_perm(__byte_perm(codes[0], codes[1], 0x40), __byte_perm(codes[2], codes[3], 0x40), 0x5410);
}

// Each row has `threads`: a block, or a part of a warp. They keep it in registers until its largest magnitude
// is known. A row that is too long for that goes in parts, out and back, so all but the last are rotated
// twice.
template <int HELD>
static __global__ void __launch_bounds__(MOST_THREADS)
    round_kernel(Matrix bytes, float *steps, Matrix x, Matrix scales, int rotation, int threads,
                 int last_part) {
    unsigned row = (blockIdx.x * blockDim.x + threadIdx.x) / threads;
    int thread = (int)threadIdx.x % threads, cols = row < x.rows ? (int)x.cols : 0;
    float largest = LEAST_MAXIMUM, step = 0;
    for (int turn = -last_part; turn <= last_part; turn++) {
        int first = ((last_part - abs(turn)) * threads + thread) / SPAN_LANES * SPAN;
        Share<HELD> share = {row, (unsigned)(first + span_col(0)), 0, SPAN_STEP, (cols - first) / SPAN_STEP};
        Operand<HELD> given = fetch(x, share);
        Span span;
        UNROLLED(p, SPAN_PACKS) {
            Pack values = given.get(p),
                 factors = load_fp32<HELD>(scales, 0, p < share.count ? share.col_of(p) : 0);
            EACH(i) span.packs[p].v[i] = values.v[i] * factors.v[i];
        }
        rotate(span, rotation);
        if (turn <= 0)
            largest = fmaxf(largest, largest_magnitude(span));
        if (turn == 0)
            step = (threads < WARP ? warp_max(largest, threads) : block_max(largest)) / LARGEST_INT8;
        if (turn < 0)
            continue;
        float inverse = 1 / step;
        UNROLLED(p, SPAN_PACKS) {
            const float *v = span.packs[p].v;
            if (p < share.count)
                *(uint2 *)(quant_row(&bytes, row) + share.col_of(p)) = {four_codes(v, inverse),
                                                                        four_codes(v + 4, inverse)};
        }
    }
    if (thread == 0 && cols)
        steps[row] = step;
}

bool gpu_round_to_int8(Gpu *gpu, Matrix bytes, float *steps, Matrix x, Matrix scales, int rotation,
                       Error *error) {
    int64_t lanes = divide_up(x.cols, SPAN) * SPAN_LANES, threads = even_part(lanes, MOST_THREADS, WARP);
    while (threads >= 2 * lanes)
        threads /= 2;
    bool fast = suit_fast_case(DTYPE_BF16, {x}) && suit_fast_case(DTYPE_F32, {scales});
    int64_t block = max_i64(threads, WARP);
    return launch(gpu, divide_up(x.rows * threads, block), (int)block, error,
                  fast ? round_kernel<SPAN_PACKS> : round_kernel<GENERAL>, bytes, steps, x, scales, rotation,
                  (int)threads, (int)divide_up(lanes, threads) - 1);
}

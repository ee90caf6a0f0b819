// The rotation H of kernels/quantized.h, in registers.
//
// H is one reflection of four values for each base-4 digit of the column. Four lanes share a span so that
// only two of a column's eight bits cross lanes, which costs one shuffle a value.
#pragma once

#include "kernels/cuda/pack.cuh"

extern "C" {
#include "kernels/quantized.h"
}

constexpr int SPAN = WIDEST_ROTATION, SPAN_LANES = 4, SPAN_STEP = SPAN_LANES * PACK,
              SPAN_PACKS = SPAN / SPAN_STEP;

// A lane's share of SPAN neighbouring columns. Pack p starts at column span_col(p).
struct Span {
    Pack packs[SPAN_PACKS];
};

DEVICE int span_col(int p) {
    return p * SPAN_STEP + (int)threadIdx.x % SPAN_LANES * PACK;
}

// The fused multiply-adds are explicit, so that every kernel that rotates gets the same bits.
DEVICE void reflect(float &a, float &b, float &c, float &d) {
    float sum = (a + b) + (c + d);
    a = fmaf(sum, 0.5F, -a), b = fmaf(sum, 0.5F, -b), c = fmaf(sum, 0.5F, -c), d = fmaf(sum, 0.5F, -d);
}

// The other two values are in the lane at `distance`.
DEVICE void reflect_across(float &a, float &b, int distance) {
    float own = a + b, sum = own + __shfl_xor_sync(ALL_LANES, own, distance);
    a = fmaf(sum, 0.5F, -a), b = fmaf(sum, 0.5F, -b);
}

// `width` is QUANT_GROUP or SPAN. Every lane of the warp takes part.
DEVICE void rotate(Span &span, int width) {
    Pack *packs = span.packs;
    UNROLLED(p, SPAN_PACKS) {
        float *v = packs[p].v;
        reflect(v[0], v[1], v[2], v[3]);
        reflect(v[4], v[5], v[6], v[7]);
        UNROLLED(i, 4) reflect_across(v[i], v[i + 4], 1);
    }
    UNROLLED(group, 4) EACH(i) reflect_across(packs[2 * group].v[i], packs[2 * group + 1].v[i], 2);
    if (width == SPAN) {
        UNROLLED(p, 2)
        EACH(i) reflect(packs[p].v[i], packs[p + 2].v[i], packs[p + 4].v[i], packs[p + 6].v[i]);
    }
}

// Attention's online softmax and its gradient. The rows are scratch, padded to whole cache lines.
#pragma once

#include "kernels/cpu/simd/vector.h"

INLINE Vec scaled_scores(const float *scores, int64_t i, int64_t count, float scale, const float *bias) {
    Vec score = load_floats(scores + i) * scale;
    return keep_first(bias ? score + load_floats(bias + i) : score, count - i, -INFINITY);
}

// Returns the sum of the weights.
INLINE float weigh(const float *scores, float *weights, int64_t count, float scale, const float *bias,
                   float reference) {
    Vec total = splat(0);
    for (int64_t i = 0; i < count; i += LANES) {
        Vec weight = vec_exp(scaled_scores(scores, i, count, scale, bias) - reference);
        store_floats(weights + i, weight);
        total += weight;
    }
    return sum_lanes(total);
}

// The first block's largest score serves as the reference until a later block's weights grow large, so most
// blocks take one pass.
KERNEL void softmax_step(const float *scores, float *weights, int64_t count, float scale, const float *bias,
                         RunningSoftmax *state, float *sums, int64_t sum_count) {
    float total = state->total > 0 ? weigh(scores, weights, count, scale, bias, state->reference) : INFINITY;
    if (total > 0x1p16f) {
        Vec highest = splat(state->reference);
        for (int64_t i = 0; i < count; i += LANES)
            highest = vec_max(scaled_scores(scores, i, count, scale, bias), highest);
        float largest = max_lane(highest);
        Vec shrink = vec_exp(splat(state->reference - largest));
        for (int64_t i = 0; i < sum_count; i += LANES)
            store_floats(sums + i, load_floats(sums + i) * shrink);
        *state = (RunningSoftmax){largest, state->total * shrink[0]};
        total = weigh(scores, weights, count, scale, bias, largest);
    }
    state->total += total;
}

KERNEL void softmax_backward(float *scores, float *gradient, int64_t count, float scale, float log_sum_exp,
                             float expected) {
    for (int64_t i = 0; i < count; i += LANES) {
        Vec probability = vec_exp(load_floats(scores + i) * scale - log_sum_exp);
        store_floats(scores + i, probability);
        store_floats(gradient + i, probability * (load_floats(gradient + i) - expected));
    }
}

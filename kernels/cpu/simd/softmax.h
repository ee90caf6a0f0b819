// Attention's online softmax and its gradient. The rows are scratch, padded to whole cache lines.
#pragma once

#include "kernels/cpu/simd/vector.h"

KERNEL void softmax_step(float *scores, int64_t count, float scale, const float *bias, RunningSoftmax *state,
                         float *sums, int64_t sum_count) {
    Vec highest = splat(state->largest), total = splat(0);
    for (int64_t i = 0; i < count; i += LANES) {
        Vec score = load_floats(scores + i) * scale;
        score = keep_first(bias ? score + load_floats(bias + i) : score, count - i, -INFINITY);
        store_floats(scores + i, score);
        highest = vec_max(score, highest);
    }
    float largest = max_lane(highest);
    for (int64_t i = 0; i < count; i += LANES) {
        Vec weight = vec_exp(load_floats(scores + i) - largest);
        store_floats(scores + i, weight);
        total += weight;
    }
    if (largest != state->largest) {
        Vec shrink = vec_exp(splat(state->largest - largest));
        for (int64_t i = 0; i < sum_count; i += LANES)
            store_floats(sums + i, load_floats(sums + i) * shrink);
        *state = (RunningSoftmax){largest, state->total * shrink[0]};
    }
    state->total += sum_lanes(total);
}

KERNEL void softmax_backward(float *scores, float *gradient, int64_t count, float scale, float log_sum_exp,
                             float expected) {
    for (int64_t i = 0; i < count; i += LANES) {
        Vec probability = vec_exp(load_floats(scores + i) * scale - log_sum_exp);
        store_floats(scores + i, probability);
        store_floats(gradient + i, probability * (load_floats(gradient + i) - expected));
    }
}

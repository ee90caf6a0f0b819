// The scalar parts of the optimizers' ops, the same in C and CUDA.
#pragma once

#include "kernels/ops.h"
#include "kernels/random_bits.h"

#include <math.h>

HOST_DEVICE const float *update_settings(const OpCall *call) {
    return (const float *)call->in[0].data;
}

HOST_DEVICE bool update_is_skipped(const OpCall *call) {
    return !(*(const float *)call->in[1].data < INFINITY);
}

// What multiplies the gradient.
HOST_DEVICE float update_clip(const OpCall *call) {
    float most = update_settings(call)[UPDATE_MAX_NORM];
    const float *norm = (const float *)call->in[1].data;
    return (most > 0 ? fminf(1, most / (norm[0] + 1e-6F)) : 1) * (call->in[1].cols > 1 ? norm[1] : 1);
}

// The bound of OP_CLIP_VALUES on the gradient as it is stored.
HOST_DEVICE float update_value_limit(const OpCall *call) {
    const float *norm = (const float *)call->in[1].data;
    return update_settings(call)[UPDATE_MAX_VALUE] / (call->in[1].cols > 1 ? norm[1] : 1);
}

// The whole of OP_LOSS_SCALE.
HOST_DEVICE void loss_scale_update(const OpCall *call) {
    float *norm = (float *)call->out[0].data, *state = (float *)call->out[1].data;
    float scale = state[LOSS_SCALE_VALUE], streak = state[LOSS_SCALE_STREAK] + 1;
    norm[1] = 1 / scale;
    norm[0] *= norm[1];
    bool overflowed = !(norm[0] < INFINITY), grows = streak >= (float)LOSS_SCALE_INTERVAL;
    state[LOSS_SCALE_VALUE] = overflowed ? fmaxf(scale / 2, (float)LOSS_SCALE_LEAST)
                              : grows    ? fminf(scale * 2, (float)LOSS_SCALE_MOST)
                                         : scale;
    state[LOSS_SCALE_STREAK] = overflowed || grows ? 0 : streak;
}

// An element's random bits are counter_bits(this key, its column). The low half rounds its weight, and the
// high half its moments: it is added to the fp32 bit pattern, whose low half is then dropped.
HOST_DEVICE RandomKey rounding_key(const OpCall *call, int64_t row, int64_t col) {
    const uint32_t *halves = (const uint32_t *)call->in[2].data;
    return random_subkey((RandomKey)halves[1] << 32 | halves[0],
                         (uint64_t)call->params.stream << 40 | (uint64_t)row << 8 | (uint64_t)col >> 32);
}

// m += (g - m) * first; v += (g^2 - v) * second; w -= w * decay + step * m / (sqrt(v) * spread + epsilon).
typedef struct {
    float clip, first, second, decay, step, spread, epsilon;
} AdamwRates;

HOST_DEVICE AdamwRates adamw_rates(const OpCall *call) {
    const float *s = update_settings(call);
    AdamwRates r;
    r.clip = update_clip(call);
    r.first = s[UPDATE_ONE_MINUS_BETA1];
    r.second = s[UPDATE_ONE_MINUS_BETA2];
    r.decay = s[UPDATE_LEARNING_RATE] * s[UPDATE_WEIGHT_DECAY];
    r.step = s[UPDATE_LEARNING_RATE] / s[UPDATE_CORRECTION1];
    r.spread = 1 / sqrtf(s[UPDATE_CORRECTION2]);
    r.epsilon = s[UPDATE_EPSILON];
    return r;
}

// One of Adafactor's averages, given the mean square of its row or column before clipping.
HOST_DEVICE float adafactor_average(const OpCall *call, float average, float mean_square) {
    const float *s = update_settings(call);
    float clip = update_clip(call), share = s[UPDATE_ONE_MINUS_BETA2];
    return average * (1 - share) + (mean_square * clip * clip + s[UPDATE_EPSILON]) * share;
}

// The learning rate, lowered where the update's root mean square is above 1.
HOST_DEVICE float adafactor_step(const OpCall *call, double sum_of_squares) {
    double count = (double)(call->out[0].rows * call->out[0].cols);
    return update_settings(call)[UPDATE_LEARNING_RATE] / fmaxf(1, sqrtf((float)(sum_of_squares / count)));
}

typedef struct {
    bool moves;     // otherwise only the gradient and PRODIGY_STEP change
    float distance; // d
    float step;     // d * learning rate * bias correction
    float sum_rate; // the gradient's factor in s
} ProdigyRates;

HOST_DEVICE ProdigyRates prodigy_rates(const OpCall *call) {
    const float *s = update_settings(call), *scalars = (const float *)call->out[4].data;
    float t = scalars[PRODIGY_UPDATES] + 1;
    float correction = sqrtf(-expm1f(t * log1pf(-s[UPDATE_ONE_MINUS_BETA2]))) /
                       -expm1f(t * log1pf(-s[UPDATE_ONE_MINUS_BETA1]));
    ProdigyRates r;
    r.moves = !update_is_skipped(call) && s[UPDATE_LEARNING_RATE] > 0;
    r.distance = fmaxf(scalars[PRODIGY_DISTANCE], PRODIGY_FIRST_DISTANCE);
    r.step = r.distance * s[UPDATE_LEARNING_RATE] * (call->params.prodigy.corrects_bias ? correction : 1);
    r.sum_rate = r.distance / PRODIGY_FIRST_DISTANCE * (call->params.prodigy.safeguard ? r.distance : r.step);
    return r;
}

// Ends OP_PRODIGY_ESTIMATE, given the sums of g * (initial - weights) and of |s|.
HOST_DEVICE void prodigy_update_scalars(const OpCall *call, double progress, double total) {
    ProdigyRates r = prodigy_rates(call);
    float *scalars = (float *)call->out[4].data;
    scalars[PRODIGY_STEP] = 0;
    if (!r.moves || total == 0)
        return;
    double numerator = scalars[PRODIGY_NUMERATOR] * (1.0 - update_settings(call)[UPDATE_ONE_MINUS_BETA3]) +
                       progress * r.step * r.distance / PRODIGY_FIRST_DISTANCE;
    scalars[PRODIGY_DISTANCE] = fmaxf(r.distance, (float)(call->params.prodigy.d_coef * numerator / total));
    scalars[PRODIGY_NUMERATOR] = (float)numerator;
    scalars[PRODIGY_UPDATES] += 1;
    scalars[PRODIGY_STEP] = r.step;
}

// The optimizers' inner loops.
#pragma once

#include "kernels/cpu/simd/rows.h"
#include "kernels/moment_codes.h"
#include "kernels/update_rules.h"

#include <float.h>

// Rounds to a value that bf16 holds exactly.
INLINE Vec round_stochastically(Vec v, Bits random) {
    return choose(vec_abs(v) <= FLT_MAX, (Vec)(((Bits)v + (random & 0xffff)) & 0xffff0000), v);
}

INLINE void store_stochastically(Row row, int64_t i, Vec v, Bits random) {
    v = row.type == DTYPE_BF16 ? round_stochastically(v, random) : v;
    if (row.type != DTYPE_BF16 || i + LANES > row.count) {
        store(row, i, v);
        return;
    }
    Halves halves = shorten((Bits)v >> 16); // spares the second rounding, which would change nothing
    memcpy(row.data + 2 * i, &halves, sizeof halves);
}

// Updates the moments, and returns the new weights.
INLINE Vec adamw_lanes(AdamwRates r, Vec weights, Vec gradient, Vec *m, Vec *v) {
    Vec g = gradient * r.clip;
    *m += (g - *m) * r.first;
    *v += (g * g - *v) * r.second;
    return weights - (weights * r.decay + r.step * *m / (vec_sqrt(*v) * r.spread + r.epsilon));
}

KERNEL void adamw(const OpCall *call, Block b) {
    AdamwRates rates = adamw_rates(call);
    bool moves = !update_is_skipped(call);
    for (int64_t r = b.first_row; r < b.end_row; r++) {
        Row weights = row_in(&call->out[0], r, b), gradient = row_in(&call->out[1], r, b);
        Row first = row_in(&call->out[2], r, b), second = row_in(&call->out[3], r, b);
        Row working = row_in(&call->out[4], r, b);
        RandomKey key = rounding_key(call, r, b.first_col);
        bool rounds = weights.type == DTYPE_BF16 || first.type == DTYPE_BF16 || second.type == DTYPE_BF16;
        for (int64_t i = 0; moves && i < weights.count; i += LANES) {
            Vec m = load(first, i), v = load(second, i);
            Vec value = adamw_lanes(rates, load(weights, i), load(gradient, i), &m, &v);
            Bits bits = rounds ? column_bits(key, b.first_col + i) : (Bits){0};
            store_stochastically(weights, i, value, bits);
            store_stochastically(first, i, m, bits >> 16);
            store_stochastically(second, i, v, bits >> 16);
            if (working.data)
                store(working, i, value);
        }
        clear_row(gradient);
    }
}

INLINE Vec code_magnitudes(int cells, Mask numbers) {
    const Codebook *book = &codebooks[cells - 1];
    Vec number = __builtin_convertvector(numbers, Vec);
    Mask level = (((Mask)number >> 23) - 126 - cells) & (CODE_LEVELS - 1);
    Vec magnitude = vec_fma(number, look_up(book->slope, level), look_up(book->offset, level));
    return choose(numbers >= cells, magnitude, splat(0));
}

INLINE Mask code_numbers(int cells, Vec magnitudes) {
    const Codebook *book = &codebooks[cells - 1];
    Mask level = (magnitudes >= book->least[4]) & 4;
    level += (magnitudes >= look_up(book->least, level + 2)) & 2;
    level += (magnitudes >= look_up(book->least, level + 1)) & 1;
    Vec number = vec_fma(magnitudes, look_up(book->density, level), look_up(book->origin, level));
    Vec last = (Vec)((level + 127 + cells) << 23) - 1;
    number = choose(magnitudes >= book->least[0], vec_min(number, last), splat((float)cells - 1));
    return __builtin_convertvector(number, Mask);
}

// One block of one moment. Past `count` it is zero.
INLINE void decode_block(int cells, const uint8_t *codes, int64_t count, float scale, Vec *values) {
    uint8_t whole[ADAMW8_BLOCK];
    if (count < ADAMW8_BLOCK)
        codes = memcpy(memset(whole, cells == SIGNED_CELLS ? SIGNED_ZERO_CODE : 0, sizeof whole), codes,
                       (size_t)count);
    for (int64_t i = 0; i < ADAMW8_BLOCK; i += LANES) {
        Mask code = load_bytes(codes + i);
        if (cells == SIGNED_CELLS) {
            Mask number = code - SIGNED_ZERO_CODE, negative = number >> 31;
            Vec magnitude = code_magnitudes(cells, (number ^ negative) - negative) * scale;
            values[i / LANES] = (Vec)((Bits)magnitude | (Bits)negative << 31);
        } else {
            values[i / LANES] = code_magnitudes(cells, code + 1) * scale;
        }
    }
}

// Returns the scale.
INLINE float encode_block(int cells, const Vec *values, uint8_t *codes, int64_t count) {
    Vec largest = splat(0);
    for (int v = 0; v < ADAMW8_BLOCK / LANES; v++)
        largest = vec_max(vec_abs(values[v]), largest);
    float scale = max_lane(largest), inverse = scale >= FLT_MIN ? 1 / scale : 0;
    uint8_t whole[ADAMW8_BLOCK], *to = count < ADAMW8_BLOCK ? whole : codes;
    for (int64_t i = 0; i < ADAMW8_BLOCK; i += LANES) {
        Mask number = code_numbers(cells, vec_abs(values[i / LANES]) * inverse), code = number - 1;
        if (cells == SIGNED_CELLS) {
            Mask negative = (Mask)values[i / LANES] >> 31;
            code = SIGNED_ZERO_CODE + (number ^ negative) - negative;
            code &= ~(code >> 31);
        }
        store_bytes(to + i, code);
    }
    if (to != codes)
        memcpy(codes, whole, (size_t)count);
    return scale;
}

// Copies between `values` and a run of a matrix's elements, in row-major order.
INLINE void move_elements(const Matrix *m, int64_t first, int64_t count, Vec *values, bool to_matrix) {
    int64_t cols = m->stride == m->cols ? m->rows * m->cols : m->cols;
    for (int64_t done = 0, row = first / cols, col = first % cols; done < count; row++, col = 0) {
        Row part = row_part(m, row, col, min_i64(count - done, cols - col));
        Row floats = row_of_floats((float *)values + done, part.count);
        copy_row(to_matrix ? part : floats, to_matrix ? floats : part);
        done += part.count;
    }
}

// `b` indexes the moments' codes, which are one flat row.
KERNEL void adamw8(const OpCall *call, Block b) {
    enum { VECTORS = ADAMW8_BLOCK / LANES };
    AdamwRates rates = adamw_rates(call);
    RandomKey key = rounding_key(call, 0, b.first_col);
    Vec weights[VECTORS], gradient[VECTORS], m[VECTORS], v[VECTORS];
    for (int64_t first = b.first_col; !update_is_skipped(call) && first < b.end_col; first += ADAMW8_BLOCK) {
        int64_t count = min_i64(ADAMW8_BLOCK, b.end_col - first);
        uint8_t *m_codes = (uint8_t *)call->out[1].data + first,
                *v_codes = (uint8_t *)call->out[2].data + first;
        float *m_scale = (float *)call->out[3].data + first / ADAMW8_BLOCK,
              *v_scale = m_scale + call->out[3].stride;
        if (count < ADAMW8_BLOCK) {
            memset(weights, 0, sizeof weights);
            memset(gradient, 0, sizeof gradient);
        }
        move_elements(&call->out[0], first, count, weights, false);
        move_elements(&call->in[3], first, count, gradient, false);
        decode_block(SIGNED_CELLS, m_codes, count, *m_scale, m);
        decode_block(UNSIGNED_CELLS, v_codes, count, *v_scale, v);
        for (int64_t i = 0; i < VECTORS; i++) {
            weights[i] = adamw_lanes(rates, weights[i], gradient[i], &m[i], &v[i]);
            if (call->out[0].type == DTYPE_BF16)
                weights[i] = round_stochastically(weights[i], column_bits(key, first + i * LANES));
        }
        move_elements(&call->out[0], first, count, weights, true);
        *m_scale = encode_block(SIGNED_CELLS, m, m_codes, count);
        *v_scale = encode_block(UNSIGNED_CELLS, v, v_codes, count);
    }
}

KERNEL float add_squares(const Matrix *x, int64_t row, float *column_sums) {
    Row terms = row_of(x, row);
    Vec sum = splat(0);
    for (int64_t i = 0; i < terms.count; i += LANES) {
        Vec g = load(terms, i);
        store_floats(column_sums + i, vec_fma(g, g, load_floats(column_sums + i)));
        sum = vec_fma(g, g, sum);
    }
    return sum_lanes(sum);
}

KERNEL float adafactor_squares(const OpCall *call, int64_t row, float row_factor,
                               const float *column_factors) {
    Row gradient = row_of(&call->in[3], row);
    Vec sum = splat(0);
    for (int64_t i = 0; i < gradient.count; i += LANES) {
        Vec direction = load(gradient, i) * row_factor * load_floats(column_factors + i);
        sum = vec_fma(direction, direction, sum);
    }
    return sum_lanes(sum);
}

KERNEL void adafactor_move(const OpCall *call, int64_t row, float row_factor, const float *column_factors) {
    Row gradient = row_of(&call->in[3], row), weights = row_of(&call->out[0], row);
    float decay = update_settings(call)[UPDATE_LEARNING_RATE] * update_settings(call)[UPDATE_WEIGHT_DECAY];
    RandomKey key = rounding_key(call, row, 0);
    for (int64_t i = 0; i < weights.count; i += LANES) {
        Vec value = load(weights, i);
        value -= value * decay + load(gradient, i) * row_factor * load_floats(column_factors + i);
        store_stochastically(weights, i, value, weights.type == DTYPE_BF16 ? column_bits(key, i) : (Bits){0});
    }
}

KERNEL void prodigy_sums(const OpCall *call, Block b, double *sums) {
    const float *s = update_settings(call);
    ProdigyRates rates = prodigy_rates(call);
    float clip = update_clip(call), coupled = s[UPDATE_COUPLED_DECAY], third_rate = s[UPDATE_ONE_MINUS_BETA3];
    float first_rate = s[UPDATE_ONE_MINUS_BETA1], second_rate = s[UPDATE_ONE_MINUS_BETA2];
    Row weights = row_in(&call->in[2], 0, b), initial = row_in(&call->in[3], 0, b);
    Row gradient = row_in(&call->out[0], 0, b), first = row_in(&call->out[1], 0, b);
    Row second = row_in(&call->out[2], 0, b), third = row_in(&call->out[3], 0, b);
    Vec progress = splat(0), total = splat(0);
    for (int64_t i = 0; rates.moves && i < weights.count; i += LANES) {
        Vec value = load(weights, i), g = load(gradient, i) * clip + value * coupled;
        Vec m = load(first, i), v = load(second, i), sum = load(third, i), scaled = g * rates.distance;
        sum += g * rates.sum_rate - sum * third_rate;
        store(first, i, m + (scaled - m) * first_rate);
        store(second, i, v + (scaled * scaled - v) * second_rate);
        store(third, i, sum);
        progress = vec_fma(g, load(initial, i) - value, progress);
        total += vec_abs(sum);
    }
    clear_row(gradient);
    sums[0] = sum_lanes(progress);
    sums[1] = sum_lanes(total);
}

KERNEL void prodigy_step(const OpCall *call, Block b) {
    const float *s = update_settings(call), *scalars = call->in[1].data;
    float step = scalars[PRODIGY_STEP], decay = step * s[UPDATE_WEIGHT_DECAY];
    float epsilon = scalars[PRODIGY_DISTANCE] * s[UPDATE_EPSILON];
    Row first = row_in(&call->in[2], 0, b), second = row_in(&call->in[3], 0, b);
    Row weights = row_in(&call->out[0], 0, b);
    for (int64_t i = 0; step != 0 && i < weights.count; i += LANES) {
        Vec value = load(weights, i), direction = load(first, i) / (vec_sqrt(load(second, i)) + epsilon);
        store(weights, i, value - (value * decay + step * direction));
    }
}

KERNEL void clip_values(const OpCall *call, Block b) {
    if (update_is_skipped(call))
        return;
    Vec limit = splat(update_value_limit(call));
    Row gradient = row_in(&call->out[0], 0, b);
    for (int64_t i = 0; i < gradient.count; i += LANES)
        store(gradient, i, vec_max(-limit, vec_min(limit, load(gradient, i))));
}

KERNEL void average(const OpCall *call, Block b) {
    if (update_is_skipped(call))
        return;
    float share = update_settings(call)[UPDATE_AVERAGE_SHARE];
    Row weights = row_in(&call->in[2], 0, b), out = row_in(&call->out[0], 0, b);
    for (int64_t i = 0; i < out.count; i += LANES)
        store(out, i, load(out, i) + (load(weights, i) - load(out, i)) * share);
}

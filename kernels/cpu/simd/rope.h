// RMSNorm of each head of q and k, then RoPE, and their gradients.
#pragma once

#include "kernels/cpu/simd/rows.h"

// The features that one loop rotates: a whole head, or with `pairs_halves` one half of it.
typedef struct {
    int64_t first, count; // within the head
    int64_t partners;     // where the other half starts
    bool is_half;
    Row angles;
} Span;

INLINE bool is_usual_rope(const OpCall *call) {
    RopeParams p = call->params.rope;
    return !p.pairs_halves && p.head_size % LANES == 0 && is_usual_call(call, 1 << 1 | 1 << 2 | 1 << 3);
}

INLINE Span first_span(RopeParams p, const Matrix *angles, int64_t row, bool is_usual) {
    bool is_half = !is_usual && p.pairs_halves;
    int64_t count = is_half ? p.head_size / 2 : p.head_size;
    return (Span){0, count, count, is_half, fp32_row(row_of(angles, row / p.batch), is_usual)};
}

// After a head's last span, `count` is 0.
INLINE Span next_span(Span s) {
    return (Span){s.partners, s.is_half && !s.first ? s.count : 0, 0, s.is_half, s.angles};
}

INLINE Row span_in(Row head, int64_t first, int64_t count) {
    return (Row){head.data ? head.data + first * dtype_bytes(head.type) : NULL, count, head.type,
                 head.is_whole};
}

INLINE Row own(Row head, Span s) {
    return span_in(head, s.first, s.count);
}

INLINE Row partners(Row head, Span s) {
    return span_in(head, s.partners, s.count);
}

// Rotates by the angles, or back by their opposites. `other` has the other element of each lane's pair.
// Without angles it changes nothing.
INLINE Vec rotate(Vec v, Vec other, Span s, int64_t i, bool back) {
    if (!s.angles.data)
        return v;
    Vec cosine, signed_sine;
    if (s.is_half) {
        Vec low = load(s.angles, 2 * i), high = load(s.angles, 2 * i + LANES);
        cosine = even_lanes(low, high);
        signed_sine = even_lanes(swap_pairs(low), swap_pairs(high)) * (s.first ? 1.0f : -1.0f);
    } else {
        Mask is_odd = (lane_numbers() & 1) == 1;
        Vec angles = load(s.angles, i), swapped = swap_pairs(angles);
        cosine = choose(is_odd, swapped, angles);
        signed_sine = choose(is_odd, angles, -swapped);
    }
    return vec_fma(v, cosine, other * (back ? -signed_sine : signed_sine));
}

INLINE Vec rotated_back(Row dy, Span s, int64_t i) {
    Vec v = load(own(dy, s), i);
    return rotate(v, s.is_half ? load(partners(dy, s), i) : swap_pairs(v), s, i, true);
}

// Without a weight there is no norm.
INLINE Vec weighted(Row x, Row weight, int64_t i, Moments m) {
    return weight.data ? normalised(x, i, m) * load(weight, i) : load(x, i);
}

INLINE bool is_key_column(RopeParams p, int64_t col) {
    return col >= p.query_heads * p.head_size;
}

INLINE void qk_rope_rows(const OpCall *call, Block b, bool is_usual) {
    RopeParams p = call->params.rope;
    int64_t size = p.head_size;
    for (int64_t r = b.first_row; r < b.end_row; r++) {
        Span start = first_span(p, &call->in[3], r, is_usual);
        for (int64_t first = 0; first < call->in[0].cols; first += size) {
            Row x = bf16_row(row_part(&call->in[0], r, first, size), is_usual),
                out = bf16_row(row_part(&call->out[0], r, first, size), is_usual);
            Row weight = fp32_row(row_of(&call->in[1 + is_key_column(p, first)], 0), is_usual);
            Moments m = weight.data ? row_moments(x, false, p.epsilon) : (Moments){0};
            for (Span s = start; s.count; s = next_span(s)) {
                for (int64_t i = 0; i < s.count; i += LANES) {
                    Vec v = weighted(own(x, s), own(weight, s), i, m);
                    Vec other =
                        s.is_half ? weighted(partners(x, s), partners(weight, s), i, m) : swap_pairs(v);
                    store(own(out, s), i, rotate(v, other, s, i, false));
                }
            }
        }
    }
}

KERNEL void qk_rope(const OpCall *call, Block b) {
    is_usual_rope(call) ? qk_rope_rows(call, b, true) : qk_rope_rows(call, b, false);
}

// The mean, over a head, of its normalised values times their gradients.
INLINE float projection_of(Row x, Row dy, Row weight, Span start, Moments m) {
    Vec products = splat(0);
    for (Span s = start; s.count; s = next_span(s))
        for (int64_t i = 0; i < s.count; i += LANES)
            products += rotated_back(dy, s, i) * load(own(weight, s), i) * normalised(own(x, s), i, m);
    return sum_lanes(products) / (float)x.count;
}

INLINE void qk_rope_backward_rows(const OpCall *call, Block b, bool is_usual) {
    RopeParams p = call->params.rope;
    int64_t size = p.head_size;
    for (int64_t r = b.first_row; r < b.end_row; r++) {
        Span start = first_span(p, &call->in[3], r, is_usual);
        for (int64_t first = 0; first < call->in[0].cols; first += size) {
            Row x = bf16_row(row_part(&call->in[0], r, first, size), is_usual),
                dy = bf16_row(row_part(&call->in[4], r, first, size), is_usual);
            Row dx = bf16_row(row_part(&call->out[0], r, first, size), is_usual);
            Row weight = fp32_row(row_of(&call->in[1 + is_key_column(p, first)], 0), is_usual);
            Moments m = weight.data ? row_moments(x, false, p.epsilon) : (Moments){0};
            float projection = weight.data ? projection_of(x, dy, weight, start, m) : 0;
            for (Span s = start; s.count; s = next_span(s)) {
                for (int64_t i = 0; i < s.count; i += LANES) {
                    Vec v = rotated_back(dy, s, i);
                    if (weight.data)
                        v = (v * load(own(weight, s), i) - normalised(own(x, s), i, m) * projection) *
                            m.inverse_deviation;
                    store(own(dx, s), i, v);
                }
            }
        }
    }
}

KERNEL void qk_rope_backward(const OpCall *call, Block b) {
    is_usual_rope(call) ? qk_rope_backward_rows(call, b, true) : qk_rope_backward_rows(call, b, false);
}

KERNEL void qk_weight_sums(const OpCall *call, int64_t first_row, int64_t end_row, float *sums) {
    RopeParams p = call->params.rope;
    int64_t size = p.head_size;
    memset(sums, 0, 2 * (size_t)size * sizeof(float));
    for (int64_t r = first_row; r < end_row; r++) {
        Span start = first_span(p, &call->in[1], r, false);
        for (int64_t first = 0; first < call->in[0].cols; first += size) {
            Row x = row_part(&call->in[0], r, first, size), dy = row_part(&call->in[2], r, first, size);
            Row sum = row_of_floats(is_key_column(p, first) ? sums + size : sums, size);
            Moments m = row_moments(x, false, p.epsilon);
            for (Span s = start; s.count; s = next_span(s))
                for (int64_t i = 0; i < s.count; i += LANES)
                    store(own(sum, s), i,
                          vec_fma(rotated_back(dy, s, i), normalised(own(x, s), i, m), load(own(sum, s), i)));
        }
    }
}

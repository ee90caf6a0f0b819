// The ops that work on an element or a row at a time.
#pragma once

#include "kernels/cpu/simd/product.h"

INLINE Row row_in(const Matrix *m, int64_t row, Block b) {
    return row_part(m, row, b.first_col, b.end_col - b.first_col);
}

// Whether the inputs in the bit set `fp32_inputs` are fp32, all other operands are bf16, and rows are whole
// vectors.
KERNEL bool is_usual_call(const OpCall *call, unsigned fp32_inputs) {
    bool is_usual = is_usual_matrix(&call->out[0], DTYPE_BF16) && is_usual_matrix(&call->out[1], DTYPE_BF16);
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        is_usual = is_usual && is_usual_matrix(&call->in[i], fp32_inputs >> i & 1 ? DTYPE_F32 : DTYPE_BF16);
    return is_usual;
}

INLINE Row bf16_row(Row row, bool is_usual) {
    return row_as(row, DTYPE_BF16, is_usual);
}

INLINE Row fp32_row(Row row, bool is_usual) {
    return row_as(row, DTYPE_F32, is_usual);
}

INLINE void clear_row(Row row) {
    memset(row.data, 0, (size_t)(row.count * dtype_bytes(row.type)));
}

KERNEL void zero(const OpCall *call, Block b) {
    for (int64_t r = b.first_row; r < b.end_row; r++)
        clear_row(row_in(&call->out[0], r, b));
}

INLINE void gated_add_rows(const OpCall *call, Block b, bool is_usual) {
    for (int64_t r = b.first_row; r < b.end_row; r++) {
        Row x = bf16_row(row_in(&call->in[0], r, b), is_usual),
            y = bf16_row(row_in(&call->in[1], r, b), is_usual),
            gate = fp32_row(row_in(&call->in[2], r, b), is_usual);
        Row shift = fp32_row(row_in(&call->in[3], r, b), is_usual),
            out = bf16_row(row_in(&call->out[0], r, b), is_usual);
        if (!x.data && !gate.data && !shift.data) {
            copy_row(out, y);
            continue;
        }
        for (int64_t i = 0; i < out.count; i += LANES) {
            Vec v = gate.data ? load(gate, i) * load(y, i) : load(y, i);
            v = x.data ? load(x, i) + v : v;
            store(out, i, shift.data ? v + load(shift, i) : v);
        }
    }
}

KERNEL void gated_add(const OpCall *call, Block b) {
    is_usual_call(call, 1 << 2 | 1 << 3) ? gated_add_rows(call, b, true) : gated_add_rows(call, b, false);
}

// An activation is tanh, or x times a gate: sigmoid(linear * x + cubic * x^3), or the normal distribution.
typedef struct {
    float linear, cubic;
    bool is_normal, is_tanh, is_sigmoid;
} Curve;

static const Curve curves[ACTIVATION_COUNT] = {
    [ACTIVATION_GELU_TANH] = {.linear = 1.59576912f, .cubic = 1.59576912f * 0.044715f},
    [ACTIVATION_SILU] = {.linear = 1},
    [ACTIVATION_QUICK_GELU] = {.linear = 1.702f},
    [ACTIVATION_GELU_ERF] = {.is_normal = true},
    [ACTIVATION_TANH] = {.is_tanh = true},
    [ACTIVATION_SIGMOID] = {.is_sigmoid = true},
};

INLINE Vec normal_density(Vec x) {
    return 0.39894228f * vec_exp(-0.5f * x * x);
}

// Abramowitz and Stegun's 26.2.17, which is within 7.5e-8.
INLINE Vec normal_distribution(Vec x) {
    Vec t = 1 / vec_fma(vec_max(x, -x), splat(0.2316419f), splat(1));
    Vec p = vec_fma(splat(1.330274429f), t, splat(-1.821255978f));
    p = vec_fma(p, t, splat(1.781477937f));
    p = vec_fma(p, t, splat(-0.356563782f));
    p = vec_fma(p, t, splat(0.319381530f));
    Vec tail = normal_density(x) * p * t;
    return choose(x < 0, tail, 1 - tail);
}

// Near zero, 2 sigmoid(2 x) - 1 cancels, so Taylor's series takes over.
INLINE Vec vec_tanh(Vec x) {
    Vec square = x * x, p = vec_fma(splat(-17.0f / 315), square, splat(2.0f / 15));
    p = vec_fma(p, square, splat(-1.0f / 3));
    return choose(vec_abs(x) < 0.25f, vec_fma(p * square, x, x), 2 * sigmoid(2 * x) - 1);
}

typedef struct {
    Vec value, derivative;
} Activated;

INLINE Activated activate(Curve curve, Vec x) {
    if (curve.is_tanh) {
        Vec t = vec_tanh(x);
        return (Activated){t, 1 - t * t};
    }
    if (curve.is_sigmoid) {
        Vec gate = sigmoid(x);
        return (Activated){gate, gate * (1 - gate)};
    }
    if (curve.is_normal) {
        Vec gate = normal_distribution(x);
        return (Activated){x * gate, vec_fma(x, normal_density(x), gate)};
    }
    Vec gate = sigmoid(x * vec_fma(x * curve.cubic, x, splat(curve.linear)));
    Vec slope = vec_fma(x * (3 * curve.cubic), x, splat(curve.linear));
    return (Activated){x * gate, vec_fma(gate * (1 - gate) * x, slope, gate)};
}

INLINE void activation_rows(const OpCall *call, Block b, bool is_usual) {
    Curve curve = curves[call->params.activation.function];
    float scale = activation_scale(call->params.activation);
    for (int64_t r = b.first_row; r < b.end_row; r++) {
        Row x = bf16_row(row_in(&call->in[0], r, b), is_usual),
            factor = bf16_row(row_in(&call->in[1], r, b), is_usual);
        Row out = bf16_row(row_in(&call->out[0], r, b), is_usual);
        for (int64_t i = 0; i < out.count; i += LANES) {
            Vec v = activate(curve, load(x, i)).value;
            store(out, i, factor.data ? v * (load(factor, i) * scale) : v);
        }
    }
}

KERNEL void activation(const OpCall *call, Block b) {
    is_usual_call(call, 0) ? activation_rows(call, b, true) : activation_rows(call, b, false);
}

INLINE void activation_backward_rows(const OpCall *call, Block b, bool is_usual) {
    Curve curve = curves[call->params.activation.function];
    float scale = activation_scale(call->params.activation);
    for (int64_t r = b.first_row; r < b.end_row; r++) {
        Row x = bf16_row(row_in(&call->in[0], r, b), is_usual),
            dy = bf16_row(row_in(&call->in[1], r, b), is_usual),
            factor = bf16_row(row_in(&call->in[2], r, b), is_usual);
        Row dx = bf16_row(row_in(&call->out[0], r, b), is_usual),
            d_factor = bf16_row(row_in(&call->out[1], r, b), is_usual);
        for (int64_t i = 0; i < dx.count; i += LANES) {
            Activated f = activate(curve, load(x, i));
            Vec gradient = load(dy, i);
            if (factor.data) {
                gradient *= scale;
                store(d_factor, i, gradient * f.value);
                gradient *= load(factor, i);
            }
            store(dx, i, gradient * f.derivative);
        }
    }
}

KERNEL void activation_backward(const OpCall *call, Block b) {
    is_usual_call(call, 0) ? activation_backward_rows(call, b, true)
                           : activation_backward_rows(call, b, false);
}

typedef struct {
    float mean, inverse_deviation;
} Moments;

INLINE Moments row_moments(Row x, bool subtract_mean, float epsilon) {
    Vec sum = splat(0), squares = splat(0);
    for (int64_t i = 0; subtract_mean && i < x.count; i += LANES)
        sum += load(x, i);
    float mean = subtract_mean ? sum_lanes(sum) / (float)x.count : 0;
    for (int64_t i = 0; i < x.count; i += LANES) {
        Vec deviation = keep_first(load(x, i) - mean, x.is_whole ? LANES : x.count - i, 0);
        squares = vec_fma(deviation, deviation, squares);
    }
    return (Moments){mean, 1 / sqrtf(sum_lanes(squares) / (float)x.count + epsilon)};
}

INLINE Vec normalised(Row x, int64_t i, Moments m) {
    return (load(x, i) - m.mean) * m.inverse_deviation;
}

INLINE void norm_rows(const OpCall *call, Block b, bool is_usual) {
    NormParams p = call->params.norm;
    for (int64_t r = b.first_row; r < b.end_row; r++) {
        Row x = bf16_row(row_of(&call->in[0], r), is_usual),
            scale = fp32_row(row_of(&call->in[1], r), is_usual),
            shift = fp32_row(row_of(&call->in[2], r), is_usual);
        Row out = bf16_row(row_of(&call->out[0], r), is_usual);
        Moments m = row_moments(x, p.subtract_mean, p.epsilon);
        for (int64_t i = 0; i < x.count; i += LANES) {
            Vec v = normalised(x, i, m) * (load(scale, i) + p.scale_offset);
            store(out, i, shift.data ? v + load(shift, i) : v);
        }
    }
}

KERNEL void norm(const OpCall *call, Block b) {
    is_usual_call(call, 1 << 1 | 1 << 2) ? norm_rows(call, b, true) : norm_rows(call, b, false);
}

INLINE void norm_backward_rows(const OpCall *call, Block b, bool is_usual) {
    NormParams p = call->params.norm;
    for (int64_t r = b.first_row; r < b.end_row; r++) {
        Row x = bf16_row(row_of(&call->in[0], r), is_usual),
            scale = fp32_row(row_of(&call->in[1], r), is_usual),
            dy = bf16_row(row_of(&call->in[2], r), is_usual);
        Row addend = bf16_row(row_of(&call->in[3], r), is_usual),
            dx = bf16_row(row_of(&call->out[0], r), is_usual);
        Moments m = row_moments(x, p.subtract_mean, p.epsilon);
        Vec sum = splat(0), products = splat(0);
        for (int64_t i = 0; i < x.count; i += LANES) {
            Vec gradient = load(dy, i) * (load(scale, i) + p.scale_offset);
            sum += gradient;
            products = vec_fma(gradient, normalised(x, i, m), products);
        }
        float mean = p.subtract_mean ? sum_lanes(sum) / (float)x.count : 0;
        float projection = sum_lanes(products) / (float)x.count;
        for (int64_t i = 0; i < x.count; i += LANES) {
            Vec gradient = load(dy, i) * (load(scale, i) + p.scale_offset);
            Vec v = (gradient - mean - normalised(x, i, m) * projection) * m.inverse_deviation;
            store(dx, i, addend.data ? v + load(addend, i) : v);
        }
    }
}

KERNEL void norm_backward(const OpCall *call, Block b) {
    is_usual_call(call, 1 << 1) ? norm_backward_rows(call, b, true) : norm_backward_rows(call, b, false);
}

KERNEL void gather(const OpCall *call, Block b) {
    const int32_t *indices = call->in[1].data;
    for (int64_t r = b.first_row; r < b.end_row; r++)
        copy_row(row_in(&call->out[0], r, b), row_in(&call->in[0], indices[r * call->in[1].stride], b));
}

KERNEL void upsample(const OpCall *call, Block b) {
    int64_t width = call->params.image.width;
    for (int64_t r = b.first_row; r < b.end_row; r++)
        copy_row(row_in(&call->out[0], r, b),
                 row_in(&call->in[0], r / (4 * width) * width + r % (2 * width) / 2, b));
}

KERNEL void column_moments(const Matrix *x, float *means, float *squares) {
    // A vector of columns at a time: the caller keeps x small enough to stay in the cache.
    for (int64_t i = 0; i < x->cols; i += LANES) {
        Vec sum = splat(0), deviations = splat(0);
        for (int64_t r = 0; r < x->rows; r++)
            sum += load(row_of(x, r), i);
        Vec mean = sum / (float)x->rows;
        for (int64_t r = 0; r < x->rows; r++) {
            Vec deviation = load(row_of(x, r), i) - mean;
            deviations = vec_fma(deviation, deviation, deviations);
        }
        store(row_of_floats(means, x->cols), i, mean);
        store(row_of_floats(squares, x->cols), i, deviations);
    }
}

KERNEL void group_norm(const OpCall *call, Block b) {
    Matrix moments = matrix_of_floats(call->workspace, 2, call->in[0].cols, call->in[0].cols);
    Row mean = row_in(&moments, 0, b), inverse_deviation = row_in(&moments, 1, b);
    Row weight = row_in(&call->in[1], 0, b), bias = row_in(&call->in[2], 0, b);
    bool silu = call->params.group_norm.silu;
    for (int64_t r = b.first_row; r < b.end_row; r++) {
        Row x = row_in(&call->in[0], r, b), out = row_in(&call->out[0], r, b);
        for (int64_t i = 0; i < x.count; i += LANES) {
            Vec v =
                (load(x, i) - load(mean, i)) * load(inverse_deviation, i) * load(weight, i) + load(bias, i);
            store(out, i, silu ? v * sigmoid(v) : v);
        }
    }
}

INLINE float first_float(const Matrix *m, int64_t row) {
    return ((const float *)m->data)[row % m->rows * m->stride];
}

KERNEL void squared_error(const OpCall *call, Block b) {
    for (int64_t r = b.first_row; r < b.end_row; r++) {
        Row prediction = row_of(&call->in[0], r), target = row_of(&call->in[1], r);
        Vec sum = splat(0);
        for (int64_t i = 0; i < target.count; i += LANES) {
            Vec difference = load(prediction, i) - load(target, i);
            sum = vec_fma(difference, difference, sum);
        }
        ((float *)call->out[0].data)[r * call->out[0].stride] = first_float(&call->in[2], r) * sum_lanes(sum);
    }
}

KERNEL void squared_error_backward(const OpCall *call, Block b) {
    for (int64_t r = b.first_row; r < b.end_row; r++) {
        Row prediction = row_in(&call->in[0], r, b), target = row_in(&call->in[1], r, b);
        Row out = row_in(&call->out[0], r, b);
        float factor = 2 * first_float(&call->in[2], r);
        for (int64_t i = 0; i < out.count; i += LANES)
            store(out, i, (load(prediction, i) - load(target, i)) * factor);
    }
}

#include "kernels/reference/reference.h"

#include "base/memory.h"
#include "kernels/reference/kronecker.h"
#include "kernels/reference/lora.h"
#include "kernels/reference/optimizers.h"
#include "kernels/reference/quantized.h"
#include "kernels/update_rules.h"

#include <math.h>
#include <string.h>

// An element of an optional operand, which may be per-sample.
static double get_or(const Matrix *m, int64_t row, int64_t col, double absent) {
    return m->rows ? matrix_get(m, row % m->rows, col) : absent;
}

static void gemm(const OpCall *call) {
    const Matrix *a = &call->in[0], *b = &call->in[1], *bias = &call->in[2], *out = &call->out[0];
    GemmParams p = call->params.gemm;
    int64_t depth = p.transpose_a ? a->rows : a->cols;
    for (int64_t i = 0; i < out->rows; i++) {
        for (int64_t j = 0; j < out->cols; j++) {
            double sum = 0;
            for (int64_t k = 0; k < depth; k++)
                sum += (p.transpose_a ? matrix_get(a, k, i) : matrix_get(a, i, k)) *
                       (p.transpose_b ? matrix_get(b, j, k) : matrix_get(b, k, j));
            double before = p.accumulate ? matrix_get(out, i, j) : 0;
            matrix_set(out, i, j,
                       p.alpha * sum + get_or(bias, 0, j, 0) + reference_term(call, i, j) + before);
        }
    }
}

static void zero(const OpCall *call) {
    const Matrix *out = &call->out[0];
    for (int64_t r = 0; r < out->rows; r++)
        for (int64_t c = 0; c < out->cols; c++)
            matrix_set(out, r, c, 0);
}

static void gated_add(const OpCall *call) {
    const Matrix *x = &call->in[0], *y = &call->in[1], *gate = &call->in[2], *shift = &call->in[3];
    const Matrix *out = &call->out[0];
    for (int64_t r = 0; r < out->rows; r++)
        for (int64_t c = 0; c < out->cols; c++)
            matrix_set(out, r, c,
                       get_or(x, r, c, -0.0) + get_or(gate, r, c, 1) * matrix_get(y, r, c) +
                           get_or(shift, r, c, -0.0));
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double exact_gelu(double x, double *derivative) {
    double below = erfc(-x / sqrt(2)) / 2;
    if (derivative)
        *derivative = below + x * exp(-x * x / 2) / sqrt(2 * M_PI);
    return x * below;
}

static double hyperbolic_tangent(double x, double *derivative) {
    if (derivative)
        *derivative = 1 - tanh(x) * tanh(x);
    return tanh(x);
}

// But for the plain sigmoid, the others are x * sigmoid(u), for u = linear * x + cubic * x^3, since 1 +
// tanh(z) = 2 sigmoid(2 z).
static double activate(Activation f, double x, double *derivative) {
    if (f == ACTIVATION_GELU_ERF)
        return exact_gelu(x, derivative);
    if (f == ACTIVATION_TANH)
        return hyperbolic_tangent(x, derivative);
    double linear = f == ACTIVATION_GELU_TANH ? 2 * sqrt(2 / M_PI) : f == ACTIVATION_QUICK_GELU ? 1.702 : 1;
    double cubic = f == ACTIVATION_GELU_TANH ? 0.044715 * linear : 0;
    double s = sigmoid(linear * x + cubic * x * x * x);
    if (f == ACTIVATION_SIGMOID) {
        if (derivative)
            *derivative = s * (1 - s);
        return s;
    }
    if (derivative)
        *derivative = s + x * s * (1 - s) * (linear + 3 * cubic * x * x);
    return x * s;
}

static void activation(const OpCall *call) {
    const Matrix *x = &call->in[0], *factor = &call->in[1], *out = &call->out[0];
    ActivationParams p = call->params.activation;
    for (int64_t r = 0; r < out->rows; r++)
        for (int64_t c = 0; c < out->cols; c++)
            matrix_set(out, r, c,
                       ldexp(activate(p.function, matrix_get(x, r, c), NULL) * get_or(factor, r, c, 1),
                             -p.halvings));
}

static void activation_backward(const OpCall *call) {
    const Matrix *x = &call->in[0], *dy = &call->in[1], *factor = &call->in[2], *dx = &call->out[0];
    ActivationParams p = call->params.activation;
    for (int64_t r = 0; r < dx->rows; r++) {
        for (int64_t c = 0; c < dx->cols; c++) {
            double derivative, value = activate(p.function, matrix_get(x, r, c), &derivative);
            double gradient = ldexp(matrix_get(dy, r, c), -p.halvings);
            matrix_set(dx, r, c, gradient * get_or(factor, r, c, 1) * derivative);
            if (factor->rows)
                matrix_set(&call->out[1], r, c, gradient * value);
        }
    }
}

static Matrix columns(const Matrix *m, int64_t first, int64_t count) {
    return matrix_part(*m, 0, m->rows, first, count);
}

typedef struct {
    double mean, inverse_deviation;
} Moments;

// Over `rows` whole rows of x, from `first` on.
static Moments moments(const Matrix *x, int64_t first, int64_t rows, bool subtract_mean, double epsilon) {
    double count = (double)(rows * x->cols), mean = 0, variance = 0;
    for (int64_t r = first; subtract_mean && r < first + rows; r++)
        for (int64_t c = 0; c < x->cols; c++)
            mean += matrix_get(x, r, c) / count;
    for (int64_t r = first; r < first + rows; r++)
        for (int64_t c = 0; c < x->cols; c++)
            variance += (matrix_get(x, r, c) - mean) * (matrix_get(x, r, c) - mean) / count;
    return (Moments){mean, 1 / sqrt(variance + epsilon)};
}

static double normalised(const Matrix *x, int64_t row, int64_t col, Moments m) {
    return (matrix_get(x, row, col) - m.mean) * m.inverse_deviation;
}

// Turns the gradient for a normalised row into the gradient for the row itself.
static void normalise_backward(const Matrix *x, int64_t row, bool subtract_mean, double epsilon,
                               double *gradient) {
    Moments m = moments(x, row, 1, subtract_mean, epsilon);
    double mean = 0, projection = 0;
    for (int64_t c = 0; c < x->cols; c++) {
        mean += subtract_mean ? gradient[c] / (double)x->cols : 0;
        projection += gradient[c] * normalised(x, row, c, m) / (double)x->cols;
    }
    for (int64_t c = 0; c < x->cols; c++)
        gradient[c] = (gradient[c] - mean - normalised(x, row, c, m) * projection) * m.inverse_deviation;
}

static void norm(const OpCall *call) {
    const Matrix *x = &call->in[0], *scale = &call->in[1], *shift = &call->in[2], *out = &call->out[0];
    NormParams p = call->params.norm;
    for (int64_t r = 0; r < x->rows; r++) {
        Moments m = moments(x, r, 1, p.subtract_mean, p.epsilon);
        for (int64_t c = 0; c < x->cols; c++)
            matrix_set(out, r, c,
                       normalised(x, r, c, m) * (p.scale_offset + get_or(scale, r, c, 0)) +
                           get_or(shift, r, c, 0));
    }
}

static void norm_backward(const OpCall *call) {
    const Matrix *x = &call->in[0], *scale = &call->in[1], *dy = &call->in[2], *addend = &call->in[3];
    NormParams p = call->params.norm;
    double *gradient = NEW(double, x->cols);
    for (int64_t r = 0; r < x->rows; r++) {
        for (int64_t c = 0; c < x->cols; c++)
            gradient[c] = matrix_get(dy, r, c) * (p.scale_offset + get_or(scale, r, c, 0));
        normalise_backward(x, r, p.subtract_mean, p.epsilon, gradient);
        for (int64_t c = 0; c < x->cols; c++)
            matrix_set(&call->out[0], r, c, get_or(addend, r, c, 0) + gradient[c]);
    }
    free(gradient);
}

// Rotates each pair of one head by `direction` (1 or -1) times its angle.
static void rotate(double *head, RopeParams p, const Matrix *angles, int64_t row, double direction) {
    int64_t pairs = p.head_size / 2, token = row / p.batch;
    for (int64_t j = 0; j < pairs; j++) {
        double *first = &head[p.pairs_halves ? j : 2 * j], *second = first + (p.pairs_halves ? pairs : 1);
        double cosine = get_or(angles, token, 2 * j, 1),
               sine = direction * get_or(angles, token, 2 * j + 1, 0);
        double a = *first, b = *second;
        *first = a * cosine - b * sine;
        *second = a * sine + b * cosine;
    }
}

// Fills `gradient` with one head of dy, rotated back.
static void unrotate(double *gradient, const Matrix *dy, RopeParams p, const Matrix *angles, int64_t row) {
    for (int64_t c = 0; c < p.head_size; c++)
        gradient[c] = matrix_get(dy, row, c);
    rotate(gradient, p, angles, row, -1);
}

static bool is_key_column(RopeParams p, int64_t col) {
    return col >= p.query_heads * p.head_size;
}

static void qk_rope(const OpCall *call) {
    RopeParams p = call->params.rope;
    int64_t size = p.head_size;
    double *head = NEW(double, size);
    for (int64_t first = 0; first < call->in[0].cols; first += size) {
        Matrix x = columns(&call->in[0], first, size);
        const Matrix *weight = &call->in[1 + is_key_column(p, first)];
        for (int64_t r = 0; r < x.rows; r++) {
            Moments m = weight->rows ? moments(&x, r, 1, false, p.epsilon) : (Moments){0, 1};
            for (int64_t c = 0; c < size; c++)
                head[c] = normalised(&x, r, c, m) * get_or(weight, 0, c, 1);
            rotate(head, p, &call->in[3], r, 1);
            for (int64_t c = 0; c < size; c++)
                matrix_set(&call->out[0], r, first + c, head[c]);
        }
    }
    free(head);
}

static void qk_rope_backward(const OpCall *call) {
    RopeParams p = call->params.rope;
    int64_t size = p.head_size;
    double *gradient = NEW(double, size);
    for (int64_t first = 0; first < call->in[0].cols; first += size) {
        Matrix x = columns(&call->in[0], first, size), dy = columns(&call->in[4], first, size);
        const Matrix *weight = &call->in[1 + is_key_column(p, first)];
        for (int64_t r = 0; r < x.rows; r++) {
            unrotate(gradient, &dy, p, &call->in[3], r);
            if (weight->rows) {
                for (int64_t c = 0; c < size; c++)
                    gradient[c] *= matrix_get(weight, 0, c);
                normalise_backward(&x, r, false, p.epsilon, gradient);
            }
            for (int64_t c = 0; c < size; c++)
                matrix_set(&call->out[0], r, first + c, gradient[c]);
        }
    }
    free(gradient);
}

static void qk_weight_backward(const OpCall *call) {
    RopeParams p = call->params.rope;
    int64_t size = p.head_size;
    double *sums = NEW(double, 3 * size), *gradient = sums + 2 * size;
    for (int64_t first = 0; first < call->in[0].cols; first += size) {
        Matrix x = columns(&call->in[0], first, size), dy = columns(&call->in[2], first, size);
        double *sum = is_key_column(p, first) ? sums + size : sums;
        for (int64_t r = 0; r < x.rows; r++) {
            Moments m = moments(&x, r, 1, false, p.epsilon);
            unrotate(gradient, &dy, p, &call->in[1], r);
            for (int64_t c = 0; c < size; c++)
                sum[c] += gradient[c] * normalised(&x, r, c, m);
        }
    }
    for (int64_t i = 0; i < 2 * size; i++)
        matrix_set(&call->out[i / size], 0, i % size, sums[i]);
    free(sums);
}

static void column_sum(const OpCall *call) {
    const Matrix *x = &call->in[0], *factor = &call->in[1], *out = &call->out[0];
    for (int64_t s = 0; s < out->rows; s++) {
        for (int64_t c = 0; c < out->cols; c++) {
            double sum = call->params.accumulate ? matrix_get(out, s, c) : 0;
            for (int64_t r = s; r < x->rows; r += out->rows)
                sum += matrix_get(x, r, c) * get_or(factor, r, c, 1);
            matrix_set(out, s, c, sum);
        }
    }
}

static void dropout(const OpCall *call) {
    const Matrix *x = &call->in[0], *keys = &call->in[1];
    DropoutParams p = call->params.dropout;
    for (int64_t r = 0; r < x->rows; r++) {
        for (int64_t c = 0; c < x->cols; c++) {
            double factor = reference_dropout_factor(keys, p, r, c);
            matrix_set(&call->out[0], r, c, factor > 0 ? matrix_get(x, r, c) * factor : 0);
        }
    }
}

// [tokens, head_size], for q's head `index` = sample * heads + head. Of k or v, it is the head that it reads.
static Matrix head_of(const OpCall *call, const Matrix *m, int64_t index) {
    AttentionParams p = call->params.attention;
    int64_t size = call->in[0].cols / p.heads, head = index % p.heads / (call->in[0].cols / m->cols);
    int64_t offset = index / p.heads * m->stride + head * size;
    return (Matrix){(char *)m->data + offset * dtype_bytes(m->type), m->type, m->rows / p.batch, size,
                    m->stride * p.batch};
}

static double dot(const Matrix *a, int64_t a_row, const Matrix *b, int64_t b_row) {
    double sum = 0;
    for (int64_t c = 0; c < a->cols; c++)
        sum += matrix_get(a, a_row, c) * matrix_get(b, b_row, c);
    return sum;
}

static void dora_norm(const OpCall *call) {
    const Matrix *weight = &call->in[0], *up = &call->in[1], *projected = &call->in[2], *gram = &call->in[3];
    double s = call->params.scale;
    for (int64_t r = 0; r < weight->rows; r++) {
        double square = dot(weight, r, weight, r);
        for (int64_t j = 0; j < up->cols; j++)
            square += s * matrix_get(up, r, j) * (2 * matrix_get(projected, j, r) + s * dot(gram, j, up, r));
        double length = sqrt(square < DORA_LEAST_SQUARE ? DORA_LEAST_SQUARE : square);
        if (call->out[0].rows)
            matrix_set(&call->out[0], 0, r, length);
        if (call->out[1].rows)
            matrix_set(&call->out[1], 0, r, 1 / length);
    }
}

static void attention(const OpCall *call) {
    const Matrix *bias = &call->in[3], *log_sum_exp = &call->out[1];
    AttentionParams p = call->params.attention;
    int64_t tokens = call->in[0].rows / p.batch;
    double *scores = NEW(double, tokens);
    for (int64_t h = 0; h < p.batch * p.heads; h++) {
        Matrix q = head_of(call, &call->in[0], h), k = head_of(call, &call->in[1], h);
        Matrix v = head_of(call, &call->in[2], h), out = head_of(call, &call->out[0], h);
        int64_t key_count = (int64_t)get_or(&call->in[4], h / p.heads, 0, (double)tokens);
        for (int64_t i = 0; i < tokens; i++) {
            int64_t keys = p.causal ? min_i64(i + 1, key_count) : key_count;
            double largest = -INFINITY, total = 0;
            for (int64_t j = 0; j < keys; j++) {
                scores[j] = p.scale * dot(&q, i, &k, j) + get_or(bias, j - i + tokens - 1, h % p.heads, 0);
                largest = fmax(largest, scores[j]);
            }
            for (int64_t j = 0; j < keys; j++) {
                scores[j] = exp(scores[j] - largest);
                total += scores[j];
            }
            for (int64_t c = 0; c < v.cols; c++) {
                double sum = 0;
                for (int64_t j = 0; j < keys; j++)
                    sum += scores[j] * matrix_get(&v, j, c);
                matrix_set(&out, i, c, sum / total);
            }
            if (log_sum_exp->rows)
                matrix_set(log_sum_exp, h, i, largest + log(total));
        }
    }
    free(scores);
}

static void attention_backward(const OpCall *call) {
    AttentionParams p = call->params.attention;
    int64_t tokens = call->in[0].rows / p.batch, size = call->in[0].cols / p.heads, count = tokens * size;
    double *dq = NEW(double, 3 * count), *dk = dq + count, *dv = dk + count;
    for (int64_t h = 0; h < p.batch * p.heads; h++) {
        Matrix q = head_of(call, &call->in[0], h), k = head_of(call, &call->in[1], h);
        Matrix v = head_of(call, &call->in[2], h), out = head_of(call, &call->in[3], h);
        Matrix d_out = head_of(call, &call->in[5], h);
        int64_t key_count = (int64_t)get_or(&call->in[6], h / p.heads, 0, (double)tokens);
        for (int64_t i = 0; i < tokens; i++) {
            double expected = dot(&d_out, i, &out, i);
            for (int64_t j = 0; j < (p.causal ? min_i64(i + 1, key_count) : key_count); j++) {
                double probability = exp(p.scale * dot(&q, i, &k, j) - matrix_get(&call->in[4], h, i));
                double d_product = p.scale * probability * (dot(&d_out, i, &v, j) - expected);
                for (int64_t c = 0; c < size; c++) {
                    dq[i * size + c] += d_product * matrix_get(&k, j, c);
                    dk[j * size + c] += d_product * matrix_get(&q, i, c);
                    dv[j * size + c] += probability * matrix_get(&d_out, i, c);
                }
            }
        }
        // dk and dv are summed over the heads that share them.
        int finished = (h + 1) % attention_group_size(call) ? 1 : 3;
        for (int o = 0; o < finished; o++) {
            Matrix gradient = head_of(call, &call->out[o], h);
            for (int64_t i = 0; i < count; i++)
                matrix_set(&gradient, i / size, i % size, dq[o * count + i]);
        }
        memset(dq, 0, (size_t)(finished * count) * sizeof *dq);
    }
    free(dq);
}

static void gather(const OpCall *call) {
    const Matrix *table = &call->in[0], *indices = &call->in[1], *out = &call->out[0];
    for (int64_t r = 0; r < out->rows; r++)
        for (int64_t c = 0; c < out->cols; c++)
            matrix_set(out, r, c, matrix_get(table, (int64_t)matrix_get(indices, r, 0), c));
}

static void conv(const OpCall *call) {
    const Matrix *x = &call->in[0], *weight = &call->in[1], *bias = &call->in[2], *out = &call->out[0];
    ImageParams p = call->params.image;
    for (int64_t pixel = 0; pixel < out->rows; pixel++) {
        for (int64_t n = 0; n < out->cols; n++) {
            double sum = matrix_get(bias, 0, n);
            for (int tap = 0; tap < 9; tap++) {
                int64_t row = pixel / p.out_width * p.stride - p.pad + tap / 3;
                int64_t col = pixel % p.out_width * p.stride - p.pad + tap % 3;
                if (row < 0 || row >= p.height || col < 0 || col >= p.width)
                    continue;
                for (int64_t c = 0; c < x->cols; c++)
                    sum += matrix_get(x, row * p.width + col, c) * matrix_get(weight, n, tap * x->cols + c);
            }
            matrix_set(out, pixel, n, sum);
        }
    }
}

static void group_moments(const OpCall *call) {
    const Matrix *x = &call->in[0], *out = &call->out[0];
    int64_t groups = call->params.group_norm.groups, size = x->cols / groups;
    for (int64_t group = 0; group < groups; group++) {
        Matrix part = columns(x, group * size, size);
        Moments m = moments(&part, 0, x->rows, true, 0);
        matrix_set(out, 0, group * MOMENT_COUNT + MOMENT_PIXELS, (double)x->rows);
        matrix_set(out, 0, group * MOMENT_COUNT + MOMENT_MEAN, m.mean);
        matrix_set(out, 0, group * MOMENT_COUNT + MOMENT_VARIANCE, pow(m.inverse_deviation, -2));
    }
}

// `parts` is one group's columns of the moments.
static Moments joined_moments(const Matrix *parts, double epsilon) {
    double pixels = 0, mean = 0, variance = 0;
    for (int64_t r = 0; r < parts->rows; r++)
        pixels += matrix_get(parts, r, MOMENT_PIXELS);
    for (int64_t r = 0; r < parts->rows; r++)
        mean += matrix_get(parts, r, MOMENT_PIXELS) / pixels * matrix_get(parts, r, MOMENT_MEAN);
    for (int64_t r = 0; r < parts->rows; r++)
        variance +=
            matrix_get(parts, r, MOMENT_PIXELS) / pixels *
            (matrix_get(parts, r, MOMENT_VARIANCE) + pow(matrix_get(parts, r, MOMENT_MEAN) - mean, 2));
    return (Moments){mean, 1 / sqrt(variance + epsilon)};
}

static void group_norm(const OpCall *call) {
    const Matrix *x = &call->in[0], *weight = &call->in[1], *bias = &call->in[2];
    GroupNormParams p = call->params.group_norm;
    int64_t size = x->cols / p.groups;
    for (int64_t first = 0; first < x->cols; first += size) {
        Matrix parts = columns(&call->in[3], first / size * MOMENT_COUNT, MOMENT_COUNT);
        Moments m = joined_moments(&parts, p.epsilon);
        for (int64_t r = 0; r < x->rows; r++) {
            for (int64_t c = first; c < first + size; c++) {
                double y = normalised(x, r, c, m) * matrix_get(weight, 0, c) + matrix_get(bias, 0, c);
                matrix_set(&call->out[0], r, c, p.silu ? y * sigmoid(y) : y);
            }
        }
    }
}

static void upsample(const OpCall *call) {
    const Matrix *x = &call->in[0], *out = &call->out[0];
    int64_t width = call->params.image.width;
    for (int64_t r = 0; r < out->rows; r++)
        for (int64_t c = 0; c < out->cols; c++)
            matrix_set(out, r, c, matrix_get(x, r / (2 * width) / 2 * width + r % (2 * width) / 2, c));
}

static void squared_error(const OpCall *call) {
    const Matrix *prediction = &call->in[0], *target = &call->in[1], *weight = &call->in[2];
    for (int64_t r = 0; r < prediction->rows; r++) {
        double sum = 0;
        for (int64_t c = 0; c < prediction->cols; c++)
            sum += pow(matrix_get(prediction, r, c) - matrix_get(target, r, c), 2);
        matrix_set(&call->out[0], r, 0, get_or(weight, r, 0, 1) * sum);
    }
}

static void squared_error_backward(const OpCall *call) {
    const Matrix *prediction = &call->in[0], *target = &call->in[1], *weight = &call->in[2];
    for (int64_t r = 0; r < prediction->rows; r++)
        for (int64_t c = 0; c < prediction->cols; c++)
            matrix_set(&call->out[0], r, c,
                       2 * get_or(weight, r, 0, 1) *
                           (matrix_get(prediction, r, c) - matrix_get(target, r, c)));
}

static void gradient_norm(const OpCall *call) {
    matrix_set(&call->out[0], 0, 0, sqrt(dot(&call->in[0], 0, &call->in[0], 0)));
}

static void (*const definitions[OP_COUNT])(const OpCall *) = {
    [OP_GEMM] = gemm,
    [OP_QUANTIZED_GEMM] = reference_quantized_gemm,
    [OP_INT8_GEMM] = reference_int8_gemm,
    [OP_KRONECKER] = reference_kronecker,
    [OP_KRONECKER_GRADIENT] = reference_kronecker_gradient,
    [OP_LORA_DOWN] = reference_lora_down,
    [OP_LORA_UP_BACKWARD] = reference_lora_up_backward,
    [OP_LORA_DOWN_BACKWARD] = reference_lora_down_backward,
    [OP_ZERO] = zero,
    [OP_GATED_ADD] = gated_add,
    [OP_ACTIVATION] = activation,
    [OP_ACTIVATION_BACKWARD] = activation_backward,
    [OP_NORM] = norm,
    [OP_NORM_BACKWARD] = norm_backward,
    [OP_QK_ROPE] = qk_rope,
    [OP_QK_ROPE_BACKWARD] = qk_rope_backward,
    [OP_QK_WEIGHT_BACKWARD] = qk_weight_backward,
    [OP_COLUMN_SUM] = column_sum,
    [OP_DROPOUT] = dropout,
    [OP_DORA_NORM] = dora_norm,
    [OP_ATTENTION] = attention,
    [OP_ATTENTION_BACKWARD] = attention_backward,
    [OP_GATHER] = gather,
    [OP_CONV] = conv,
    [OP_GROUP_MOMENTS] = group_moments,
    [OP_GROUP_NORM] = group_norm,
    [OP_UPSAMPLE] = upsample,
    [OP_SQUARED_ERROR] = squared_error,
    [OP_SQUARED_ERROR_BACKWARD] = squared_error_backward,
    [OP_GRADIENT_NORM] = gradient_norm,
    [OP_ADAMW] = reference_adamw,
    [OP_ADAMW8] = reference_adamw8,
    [OP_ADAFACTOR] = reference_adafactor,
    [OP_PRODIGY_ESTIMATE] = reference_prodigy_estimate,
    [OP_PRODIGY_STEP] = reference_prodigy_step,
    [OP_CLIP_VALUES] = reference_clip_values,
    [OP_AVERAGE] = reference_average,
    [OP_LOSS_SCALE] = loss_scale_update,
};

void reference_run(const OpCall *call) {
    OpCall parts[2];
    for (int i = 0, count = op_unfused(call, parts); i < count; i++)
        definitions[parts[i].kind](&parts[i]);
}

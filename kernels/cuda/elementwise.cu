// The ops in which a thread makes its packs of the output on its own.
#include "kernels/cuda/operand.cuh"

// In the fast case, a thread takes the same columns of this many rows.
enum { HELD_ROWS = 2 };

// A thread's rows are `period` apart, so that they can share their per-sample operands.
template <int HELD> DEVICE Share<HELD> find_share(const Matrix &m, int64_t period) {
    Share<HELD> s = {};
    if constexpr (HELD == GENERAL) {
        s.count = find_pack(m.rows, m.cols, &s.row, &s.col);
    } else {
        uint32_t packs = (uint32_t)m.cols / PACK, number = (uint32_t)thread_number(), run = number / packs;
        s.row_step = (uint32_t)period;
        s.row = period > 1 ? run / s.row_step * s.row_step * HELD + run % s.row_step : run * HELD;
        s.col = number % packs * PACK;
        EACH_OF_SHARE(p, s) s.count += s.row_of(p) < (uint32_t)m.rows;
    }
    return s;
}

template <typename... Rest>
static bool launch_held_rows(Gpu *gpu, const Matrix &m, int64_t period, Error *error, Rest... rest) {
    return launch_threads(gpu, divide_up(m.rows, period * HELD_ROWS) * period * (m.cols / PACK), error,
                          rest...);
}

static __global__ void zero_kernel(Matrix out) {
    int64_t row, col;
    if (find_pack(out.rows, out.cols, &row, &col))
        store(out, row, col, pack_of(0));
}

bool gpu_clear(Gpu *gpu, Matrix out, Error *error) {
    return launch_packs(gpu, out, error, zero_kernel, out);
}

bool gpu_zero(Gpu *gpu, const OpCall *call, Error *error) {
    return gpu_clear(gpu, call->out[0], error);
}

template <int HELD>
static __global__ void gated_add_kernel(Matrix out, Matrix x, Matrix y, Matrix gate, Matrix shift,
                                        int64_t period) {
    Share<HELD> share = find_share<HELD>(out, period);
    // Minus zero keeps a copy exact.
    Operand<HELD> addends = fetch(x, share, -0.0F), terms = fetch(y, share), sums = {out, share};
    Pack factor = vector_of(gate, share, 1).get(0), offset = vector_of(shift, share, -0.0F).get(0);
    EACH_OF_SHARE(p, share) {
        Pack sum = gated_sum(addends.get(p), factor, terms.get(p));
        EACH(i) sum.v[i] += offset.v[i];
        sums.set(p, sum);
    }
}

static bool gated_add(Gpu *gpu, Matrix out, Matrix x, Matrix y, Matrix gate, Matrix shift, Error *error) {
    int64_t gates = max_i64(gate.rows, 1), shifts = max_i64(shift.rows, 1), period = max_i64(gates, shifts);
    if (takes_fast_case(gpu, {out, x, y}, {gate, shift}) && period % gates == 0 && period % shifts == 0)
        return launch_held_rows(gpu, out, period, error, gated_add_kernel<HELD_ROWS>, out, x, y, gate, shift,
                                period);
    return launch_packs(gpu, out, error, gated_add_kernel<GENERAL>, out, x, y, gate, shift, period);
}

bool gpu_gated_add(Gpu *gpu, const OpCall *call, Error *error) {
    return gated_add(gpu, call->out[0], call->in[0], call->in[1], call->in[2], call->in[3], error);
}

bool gpu_copy(Gpu *gpu, Matrix out, Matrix from, Error *error) {
    return gated_add(gpu, out, {}, from, {}, {}, error);
}

bool gpu_spread_bias(Gpu *gpu, Matrix out, Matrix addend, Matrix bias, Error *error) {
    bias.stride = 0;
    return gated_add(gpu, out, addend, bias, {}, {}, error);
}

// An activation is tanh, or x times a gate: sigmoid(linear * x + cubic * x^3), or the normal distribution.
enum Shape { SHAPE_SIGMOID, SHAPE_BARE_SIGMOID, SHAPE_NORMAL, SHAPE_TANH };

struct Curve {
    Shape shape;
    float linear, cubic;
};

static Curve curve_of(Activation activation) {
    const double gelu = 1.5957691216057308; // 2 sqrt(2 / pi)
    switch (activation) {
    case ACTIVATION_GELU_TANH:
        return {SHAPE_SIGMOID, (float)gelu, (float)(0.044715 * gelu)};
    case ACTIVATION_GELU_ERF:
        return {SHAPE_NORMAL, 0, 0};
    case ACTIVATION_TANH:
        return {SHAPE_TANH, 0, 0};
    case ACTIVATION_SIGMOID:
        return {SHAPE_BARE_SIGMOID, 0, 0};
    default:
        return {SHAPE_SIGMOID, activation == ACTIVATION_QUICK_GELU ? 1.702F : 1, 0};
    }
}

struct Activated {
    Pack value, derivative;
};

// A fast case has only one of the two sigmoids.
template <int HELD, Shape FAST> DEVICE Activated activate(Curve curve, const Pack &in) {
    Activated f;
    Shape shape = HELD == GENERAL ? curve.shape : FAST;
    if (shape == SHAPE_SIGMOID) {
        EACH(i) {
            float x = in.v[i], bent = curve.cubic * x, gate = sigmoid((curve.linear + bent * x) * x);
            f.value.v[i] = x * gate;
            float bend = f.value.v[i] * (1 - gate); // zero far out, where x^2 could overflow
            f.derivative.v[i] = gate + bend * curve.linear + bend * x * (3 * bent);
        }
    } else if (shape == SHAPE_BARE_SIGMOID) {
        EACH(i) {
            f.value.v[i] = sigmoid(in.v[i]);
            f.derivative.v[i] = f.value.v[i] * (1 - f.value.v[i]);
        }
    } else if (shape == SHAPE_NORMAL) {
        EACH(i) {
            float x = in.v[i], gate = 0.5F * erfcf(-0.70710678F * x);
            f.value.v[i] = x * gate;
            f.derivative.v[i] = gate + x * 0.39894228F * expf(-0.5F * x * x);
        }
    } else {
        EACH(i) {
            f.value.v[i] = tanhf(in.v[i]);
            f.derivative.v[i] = 1 - f.value.v[i] * f.value.v[i];
        }
    }
    return f;
}

static bool has_fast_case(Curve curve, const Matrix &factor) {
    return curve.shape == SHAPE_SIGMOID || (curve.shape == SHAPE_BARE_SIGMOID && factor.rows);
}

// Without GATED, the factor is taken to be absent.
template <int HELD, bool GATED, Shape FAST = SHAPE_SIGMOID>
static __global__ void activation_kernel(Matrix out, Matrix x, Matrix factor, Curve curve, float scale) {
    Share<HELD> share = find_share<HELD>(out, 1);
    Operand<HELD> in = fetch(x, share), factors = fetch(factor, share, 1), results = {out, share};
    EACH_OF_SHARE(p, share) {
        Pack value = activate<HELD, FAST>(curve, in.get(p)).value;
        if (GATED) {
            Pack by = factors.get(p);
            EACH(i) value.v[i] *= by.v[i] * scale;
        }
        results.set(p, value);
    }
}

bool gpu_activation(Gpu *gpu, const OpCall *call, Error *error) {
    const Matrix &out = call->out[0], &x = call->in[0], &factor = call->in[1];
    Curve curve = curve_of(call->params.activation.function);
    float scale = activation_scale(call->params.activation);
    if (!has_fast_case(curve, factor) || !takes_fast_case(gpu, {out, x, factor}))
        return launch_packs(gpu, out, error, activation_kernel<GENERAL, true>, out, x, factor, curve, scale);
    auto kernel = curve.shape == SHAPE_BARE_SIGMOID ? activation_kernel<HELD_ROWS, true, SHAPE_BARE_SIGMOID>
                  : factor.rows                     ? activation_kernel<HELD_ROWS, true>
                                                    : activation_kernel<HELD_ROWS, false>;
    return launch_held_rows(gpu, out, 1, error, kernel, out, x, factor, curve, scale);
}

template <int HELD, bool GATED, Shape FAST = SHAPE_SIGMOID>
static __global__ void activation_backward_kernel(Matrix dx, Matrix d_factor, Matrix x, Matrix dy,
                                                  Matrix factor, Curve curve, float scale) {
    Share<HELD> share = find_share<HELD>(dx, 1);
    Operand<HELD> in = fetch(x, share), gradients = fetch(dy, share), factors = fetch(factor, share, 1);
    Operand<HELD> d_in = {dx, share}, d_factors = {d_factor, share};
    EACH_OF_SHARE(p, share) {
        Activated f = activate<HELD, FAST>(curve, in.get(p));
        Pack gradient = gradients.get(p), by = factors.get(p);
        EACH(i) {
            f.value.v[i] *= gradient.v[i] * scale;
            f.derivative.v[i] *= GATED ? gradient.v[i] * scale * by.v[i] : gradient.v[i];
        }
        d_in.set(p, f.derivative);
        if (GATED && factor.rows)
            d_factors.set(p, f.value);
    }
}

bool gpu_activation_backward(Gpu *gpu, const OpCall *call, Error *error) {
    const Matrix *in = call->in, *out = call->out;
    Curve curve = curve_of(call->params.activation.function);
    float scale = activation_scale(call->params.activation);
    if (!has_fast_case(curve, in[2]) || !takes_fast_case(gpu, {out[0], out[1], in[0], in[1], in[2]}))
        return launch_packs(gpu, out[0], error, activation_backward_kernel<GENERAL, true>, out[0], out[1],
                            in[0], in[1], in[2], curve, scale);
    auto kernel = curve.shape == SHAPE_BARE_SIGMOID
                      ? activation_backward_kernel<HELD_ROWS, true, SHAPE_BARE_SIGMOID>
                  : in[2].rows ? activation_backward_kernel<HELD_ROWS, true>
                               : activation_backward_kernel<HELD_ROWS, false>;
    return launch_held_rows(gpu, out[0], 1, error, kernel, out[0], out[1], in[0], in[1], in[2], curve, scale);
}

static __global__ void gather_kernel(Matrix out, Matrix table, Matrix indices) {
    int64_t row, col;
    if (find_pack(out.rows, out.cols, &row, &col))
        store(out, row, col, load(table, ((const int32_t *)indices.data)[row * indices.stride], col));
}

bool gpu_gather(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_packs(gpu, call->out[0], error, gather_kernel, call->out[0], call->in[0], call->in[1]);
}

static __global__ void upsample_kernel(Matrix out, Matrix x, int64_t width) {
    int64_t pixel, col;
    if (!find_pack(x.rows, x.cols, &pixel, &col))
        return;
    Pack pack = load(x, pixel, col);
    int64_t corner = pixel / width * 4 * width + pixel % width * 2;
    for (int copy = 0; copy < 4; copy++)
        store(out, corner + copy / 2 * (2 * width) + copy % 2, col, pack);
}

bool gpu_upsample(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_packs(gpu, call->in[0], error, upsample_kernel, call->out[0], call->in[0],
                        call->params.image.width);
}

// `taps` has one row for each of the nine taps of each pixel.
static __global__ void unfold_kernel(Matrix taps, Matrix x, ImageParams image, int64_t first_pixel) {
    int64_t row, col;
    if (!find_pack(taps.rows, taps.cols, &row, &col))
        return;
    int64_t source = tap_pixel(image, first_pixel + row / 9, (int)(row % 9));
    store(taps, row, col, source < 0 ? pack_of(0) : load(x, source, col));
}

bool gpu_unfold(Gpu *gpu, Matrix patches, Matrix x, ImageParams image, int64_t first_pixel, Error *error) {
    Matrix taps = {patches.data, patches.type, patches.rows * 9, x.cols, x.cols};
    return launch_packs(gpu, taps, error, unfold_kernel, taps, x, image, first_pixel);
}

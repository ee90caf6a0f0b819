// The ops in which a thread makes one pack of the output on its own.
#include "kernels/cuda/pack.cuh"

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

static __global__ void gated_add_kernel(Matrix out, Matrix x, Matrix y, Matrix gate, Matrix shift) {
    int64_t row, col;
    if (!find_pack(out.rows, out.cols, &row, &col))
        return;
    // Minus zero keeps a copy exact.
    Pack sum = load_or(x, row, col, -0.0F), term = load(y, row, col), factor = load_or(gate, row, col, 1);
    EACH(i) sum.v[i] += factor.v[i] * term.v[i];
    Pack offset = load_or(shift, row, col, -0.0F);
    EACH(i) sum.v[i] += offset.v[i];
    store(out, row, col, sum);
}

bool gpu_gated_add(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_packs(gpu, call->out[0], error, gated_add_kernel, call->out[0], call->in[0], call->in[1],
                        call->in[2], call->in[3]);
}

bool gpu_copy(Gpu *gpu, Matrix out, Matrix from, Error *error) {
    return launch_packs(gpu, out, error, gated_add_kernel, out, Matrix{}, from, Matrix{}, Matrix{});
}

bool gpu_spread_bias(Gpu *gpu, Matrix out, Matrix addend, Matrix bias, Error *error) {
    bias.stride = 0;
    return launch_packs(gpu, out, error, gated_add_kernel, out, addend, bias, Matrix{}, Matrix{});
}

// An activation is tanh, or x times a gate: sigmoid(linear * x + cubic * x^3), or the normal distribution.
enum Shape { SHAPE_SIGMOID, SHAPE_NORMAL, SHAPE_TANH };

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
    default:
        return {SHAPE_SIGMOID, activation == ACTIVATION_QUICK_GELU ? 1.702F : 1, 0};
    }
}

struct Activated {
    Pack value, derivative;
};

DEVICE Activated activate(Curve curve, const Pack &in) {
    Activated f;
    if (curve.shape == SHAPE_SIGMOID) {
        EACH(i) {
            float x = in.v[i], gate = sigmoid((curve.linear + curve.cubic * x * x) * x);
            float bend = x * gate * (1 - gate); // zero far out, where the square below could overflow
            f.value.v[i] = x * gate;
            f.derivative.v[i] = gate + bend * curve.linear + bend * x * x * 3 * curve.cubic;
        }
    } else if (curve.shape == SHAPE_NORMAL) {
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

static __global__ void activation_kernel(Matrix out, Matrix x, Matrix factor, Curve curve, float scale) {
    int64_t row, col;
    if (!find_pack(out.rows, out.cols, &row, &col))
        return;
    Pack in = load(x, row, col), result = load_or(factor, row, col, 1), value = activate(curve, in).value;
    EACH(i) result.v[i] = result.v[i] * scale * value.v[i];
    store(out, row, col, result);
}

bool gpu_activation(Gpu *gpu, const OpCall *call, Error *error) {
    ActivationParams p = call->params.activation;
    return launch_packs(gpu, call->out[0], error, activation_kernel, call->out[0], call->in[0], call->in[1],
                        curve_of(p.function), activation_scale(p));
}

static __global__ void activation_backward_kernel(Matrix dx, Matrix d_factor, Matrix x, Matrix dy,
                                                  Matrix factor, Curve curve, float scale) {
    int64_t row, col;
    if (!find_pack(dx.rows, dx.cols, &row, &col))
        return;
    Pack in = load(x, row, col), gradient = load(dy, row, col), factors = load_or(factor, row, col, 1);
    Activated f = activate(curve, in);
    EACH(i) {
        gradient.v[i] *= scale;
        f.value.v[i] *= gradient.v[i];
        f.derivative.v[i] *= gradient.v[i] * factors.v[i];
    }
    store(dx, row, col, f.derivative);
    if (factor.rows)
        store(d_factor, row, col, f.value);
}

bool gpu_activation_backward(Gpu *gpu, const OpCall *call, Error *error) {
    const Matrix *in = call->in, *out = call->out;
    ActivationParams p = call->params.activation;
    return launch_packs(gpu, out[0], error, activation_backward_kernel, out[0], out[1], in[0], in[1], in[2],
                        curve_of(p.function), activation_scale(p));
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

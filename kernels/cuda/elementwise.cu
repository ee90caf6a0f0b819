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

// An activation is x times a gate: sigmoid(linear * x + cubic * x^3), or the normal distribution.
struct Curve {
    float linear, cubic;
    bool is_normal;
};

static Curve curve_of(Activation activation) {
    const double gelu = 1.5957691216057308; // 2 sqrt(2 / pi)
    if (activation == ACTIVATION_GELU_TANH)
        return {(float)gelu, (float)(0.044715 * gelu), false};
    return {activation == ACTIVATION_QUICK_GELU ? 1.702F : 1, 0, activation == ACTIVATION_GELU_ERF};
}

DEVICE float curve_gate(Curve curve, float x) {
    if (curve.is_normal)
        return 0.5F * erfcf(-0.70710678F * x);
    return sigmoid((curve.linear + curve.cubic * x * x) * x);
}

static __global__ void activation_kernel(Matrix out, Matrix x, Matrix factor, Curve curve) {
    int64_t row, col;
    if (!find_pack(out.rows, out.cols, &row, &col))
        return;
    Pack in = load(x, row, col), result = load_or(factor, row, col, 1);
    EACH(i) result.v[i] *= in.v[i] * curve_gate(curve, in.v[i]);
    store(out, row, col, result);
}

bool gpu_activation(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_packs(gpu, call->out[0], error, activation_kernel, call->out[0], call->in[0], call->in[1],
                        curve_of(call->params.activation));
}

DEVICE float curve_derivative(Curve curve, float x) {
    float gate = curve_gate(curve, x);
    if (curve.is_normal)
        return gate + x * 0.39894228F * expf(-0.5F * x * x);
    float bend = x * gate * (1 - gate); // zero far out, where the square below could overflow
    return gate + bend * curve.linear + bend * x * x * 3 * curve.cubic;
}

static __global__ void activation_backward_kernel(Matrix dx, Matrix x, Matrix dy, Curve curve) {
    int64_t row, col;
    if (!find_pack(dx.rows, dx.cols, &row, &col))
        return;
    Pack in = load(x, row, col), gradient = load(dy, row, col);
    EACH(i) gradient.v[i] *= curve_derivative(curve, in.v[i]);
    store(dx, row, col, gradient);
}

bool gpu_activation_backward(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_packs(gpu, call->out[0], error, activation_backward_kernel, call->out[0], call->in[0],
                        call->in[1], curve_of(call->params.activation));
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

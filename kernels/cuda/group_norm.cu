// Group norm in three launches: the moments of each channel over strips of pixels, the moments of each
// group, and the output. Squares are taken about a nearby mean, so a large offset costs no precision.
#include "kernels/cuda/pack.cuh"

extern "C" {
#include "kernels/cuda/workspace.h"
}

struct Moments {
    int64_t strip_pixels;
    Matrix strip_means, strip_squares; // [strips, channels]
    Matrix means, inverse_deviations;  // [1, channels]
};

DEVICE int64_t strip_length(const Moments &m, int64_t pixels, int64_t strip) {
    int64_t left = pixels - strip * m.strip_pixels;
    return left < m.strip_pixels ? left : m.strip_pixels;
}

// Welford's method.
static __global__ void strip_moments_kernel(Moments m, Matrix x) {
    int64_t strip, col;
    if (!find_pack(m.strip_means.rows, x.cols, &strip, &col))
        return;
    Pack mean = pack_of(0), squares = pack_of(0);
    int length = (int)strip_length(m, x.rows, strip);
    for (int seen = 0; seen < length; seen++) {
        Pack in = load(x, strip * m.strip_pixels + seen, col);
        float share = 1 / (float)(seen + 1);
        EACH(i) {
            float offset = in.v[i] - mean.v[i];
            mean.v[i] += offset * share;
            squares.v[i] += offset * (in.v[i] - mean.v[i]);
        }
    }
    store(m.strip_means, strip, col, mean);
    store(m.strip_squares, strip, col, squares);
}

// One block for each group.
static __global__ void group_moments_kernel(Moments m, int64_t pixels, int64_t size, float epsilon) {
    int64_t first = blockIdx.x * size, parts = m.strip_means.rows * size;
    double count = (double)(pixels * size), sum = 0, squares = 0;
    for (int64_t part = threadIdx.x; part < parts; part += blockDim.x)
        sum += (double)strip_length(m, pixels, part / size) *
               load_one(m.strip_means, part / size, first + part % size);
    double mean = block_sum(sum) / count;
    for (int64_t part = threadIdx.x; part < parts; part += blockDim.x) {
        int64_t strip = part / size, channel = first + part % size;
        double offset = load_one(m.strip_means, strip, channel) - mean;
        squares += load_one(m.strip_squares, strip, channel) +
                   (double)strip_length(m, pixels, strip) * offset * offset;
    }
    float inverse_deviation = rsqrtf((float)(block_sum(squares) / count) + epsilon);
    for (int64_t channel = first + threadIdx.x; channel < first + size; channel += blockDim.x) {
        store_one(m.means, 0, channel, (float)mean);
        store_one(m.inverse_deviations, 0, channel, inverse_deviation);
    }
}

static __global__ void group_norm_kernel(Matrix out, Matrix x, Matrix weight, Matrix bias, Moments m,
                                         bool silu) {
    int64_t row, col;
    if (!find_pack(x.rows, x.cols, &row, &col))
        return;
    Pack y = load(x, row, col), mean = load(m.means, 0, col), spread = load(m.inverse_deviations, 0, col);
    EACH(i) y.v[i] = (y.v[i] - mean.v[i]) * spread.v[i];
    Pack factor = load(weight, 0, col), shift = load(bias, 0, col);
    EACH(i) {
        float value = y.v[i] * factor.v[i] + shift.v[i];
        y.v[i] = silu ? value * sigmoid(value) : value;
    }
    store(out, row, col, y);
}

bool gpu_group_norm(Gpu *gpu, const OpCall *call, Error *error) {
    const Matrix &x = call->in[0];
    GroupNormParams params = call->params.group_norm;
    GroupNormLayout layout = group_norm_layout(call);
    Moments m = {layout.strip_pixels,
                 workspace_matrix(call, layout.strip_means, DTYPE_F32, layout.strips, x.cols),
                 workspace_matrix(call, layout.strip_squares, DTYPE_F32, layout.strips, x.cols),
                 workspace_matrix(call, layout.means, DTYPE_F32, 1, x.cols),
                 workspace_matrix(call, layout.inverse_deviations, DTYPE_F32, 1, x.cols)};
    int64_t size = x.cols / params.groups;
    return launch_packs(gpu, m.strip_means, error, strip_moments_kernel, m, x) &&
           launch(gpu, params.groups, row_threads(layout.strips * size), error, group_moments_kernel, m,
                  x.rows, size, params.epsilon) &&
           launch_packs(gpu, x, error, group_norm_kernel, call->out[0], x, call->in[1], call->in[2], m,
                        params.silu);
}

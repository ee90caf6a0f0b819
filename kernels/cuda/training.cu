// The loss, the gradient's norm and the optimizer.
#include "kernels/cuda/pack.cuh"

extern "C" {
#include "kernels/cuda/workspace.h"
}

DEVICE Pack load_difference(const Matrix &prediction, const Matrix &target, int64_t row, int64_t col) {
    Pack difference = load(prediction, row, col), wanted = load(target, row, col);
    EACH(i) difference.v[i] -= wanted.v[i];
    return difference;
}

static __global__ void squared_error_kernel(Matrix out, Matrix prediction, Matrix target, Matrix weight) {
    int64_t row = blockIdx.x;
    float sum = 0;
    EACH_PACK_OF_ROW(col, prediction.cols) {
        Pack difference = load_difference(prediction, target, row, col);
        EACH(i) sum += difference.v[i] * difference.v[i];
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        store_one(out, row, 0, load_one(weight, row % weight.rows, 0) * sum);
}

bool gpu_squared_error(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_rows(gpu, call->in[0], error, squared_error_kernel, call->out[0], call->in[0], call->in[1],
                       call->in[2]);
}

static __global__ void squared_error_backward_kernel(Matrix out, Matrix prediction, Matrix target,
                                                     Matrix weight) {
    int64_t row, col;
    if (!find_pack(out.rows, out.cols, &row, &col))
        return;
    Pack gradient = load_difference(prediction, target, row, col);
    float factor = 2 * load_one(weight, row % weight.rows, 0);
    EACH(i) gradient.v[i] *= factor;
    store(out, row, col, gradient);
}

bool gpu_squared_error_backward(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_packs(gpu, call->out[0], error, squared_error_backward_kernel, call->out[0], call->in[0],
                        call->in[1], call->in[2]);
}

// In fp64, where no square overflows or vanishes.
static __global__ void partial_squares_kernel(double *parts, Matrix x) {
    double sum = 0;
    for (int64_t col = thread_number() * PACK; col < x.cols; col += (int64_t)gridDim.x * blockDim.x * PACK) {
        Pack in = load(x, 0, col);
        EACH(i) sum += (double)in.v[i] * in.v[i];
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        parts[blockIdx.x] = sum;
}

static __global__ void root_of_sum_kernel(Matrix out, const double *parts, int64_t count) {
    double sum = 0;
    for (int64_t i = threadIdx.x; i < count; i += blockDim.x)
        sum += parts[i];
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        store_one(out, 0, 0, (float)sqrt(sum));
}

bool gpu_gradient_norm(Gpu *gpu, const OpCall *call, Error *error) {
    int64_t count = gradient_norm_parts(call);
    double *parts = (double *)call->workspace;
    return launch(gpu, count, BLOCK, error, partial_squares_kernel, parts, call->in[0]) &&
           launch(gpu, 1, WARP, error, root_of_sum_kernel, call->out[0], parts, count);
}

struct Adamw {
    const float *settings, *norm;
    Matrix master, gradient, first, second, working;
};

static __global__ void adamw_kernel(Adamw a) {
    int64_t row, col;
    if (!find_pack(1, a.master.cols, &row, &col))
        return;
    Pack gradient = load(a.gradient, 0, col);
    store(a.gradient, 0, col, pack_of(0));
    const float *s = a.settings;
    float norm = *a.norm, rate = s[ADAMW_LEARNING_RATE];
    if (!is_finite(norm))
        return;
    float clip = s[ADAMW_MAX_NORM] > 0 ? fminf(1, s[ADAMW_MAX_NORM] / (norm + 1e-6F)) : 1;
    float step = rate / s[ADAMW_CORRECTION1], spread = 1 / sqrtf(s[ADAMW_CORRECTION2]);
    float decay = rate * s[ADAMW_WEIGHT_DECAY];
    Pack master = load(a.master, 0, col), first = load(a.first, 0, col), second = load(a.second, 0, col);
    EACH(i) {
        float g = gradient.v[i] * clip;
        first.v[i] += (g - first.v[i]) * s[ADAMW_ONE_MINUS_BETA1];
        second.v[i] += (g * g - second.v[i]) * s[ADAMW_ONE_MINUS_BETA2];
        master.v[i] -=
            decay * master.v[i] + step * first.v[i] / (sqrtf(second.v[i]) * spread + s[ADAMW_EPSILON]);
    }
    store(a.first, 0, col, first);
    store(a.second, 0, col, second);
    store(a.master, 0, col, master);
    if (a.working.rows)
        store(a.working, 0, col, master);
}

bool gpu_adamw(Gpu *gpu, const OpCall *call, Error *error) {
    const Matrix *out = call->out;
    Adamw a = {(const float *)call->in[0].data,
               (const float *)call->in[1].data,
               out[0],
               out[1],
               out[2],
               out[3],
               out[4]};
    return launch_packs(gpu, a.master, error, adamw_kernel, a);
}

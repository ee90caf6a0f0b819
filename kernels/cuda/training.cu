// The loss and its scale, the gradient's norm and clipping, Prodigy and the weights' average.
#include "kernels/cuda/pack.cuh"
#include "kernels/update_rules.h"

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
    double sum = sum_of_parts(parts, count);
    if (threadIdx.x == 0)
        store_one(out, 0, 0, (float)sqrt(sum));
}

bool gpu_gradient_norm(Gpu *gpu, const OpCall *call, Error *error) {
    int64_t count = flat_sum_parts(call->in[0].cols);
    double *parts = (double *)call->workspace;
    return launch(gpu, count, BLOCK, error, partial_squares_kernel, parts, call->in[0]) &&
           launch(gpu, 1, WARP, error, root_of_sum_kernel, call->out[0], parts, count);
}

// Each block leaves its part of the two sums in the workspace.
static __global__ void prodigy_sums_kernel(OpCall call) {
    const float *s = update_settings(&call);
    const Matrix *out = call.out;
    ProdigyRates rates = prodigy_rates(&call);
    float clip = update_clip(&call), coupled = s[UPDATE_COUPLED_DECAY],
          third_rate = s[UPDATE_ONE_MINUS_BETA3];
    float first_rate = s[UPDATE_ONE_MINUS_BETA1], second_rate = s[UPDATE_ONE_MINUS_BETA2];
    double progress = 0, total = 0;
    for (int64_t col = thread_number() * PACK; col < out[0].cols;
         col += (int64_t)gridDim.x * blockDim.x * PACK) {
        Pack gradient = load(out[0], 0, col);
        store(out[0], 0, col, pack_of(0));
        if (!rates.moves)
            continue;
        Pack weights = load(call.in[2], 0, col), initial = load(call.in[3], 0, col);
        Pack m = load(out[1], 0, col), v = load(out[2], 0, col), sum = load(out[3], 0, col);
        float own_progress = 0, own_total = 0;
        EACH(i) {
            float g = gradient.v[i] * clip + weights.v[i] * coupled, scaled = g * rates.distance;
            m.v[i] += (scaled - m.v[i]) * first_rate;
            v.v[i] += (scaled * scaled - v.v[i]) * second_rate;
            sum.v[i] += g * rates.sum_rate - sum.v[i] * third_rate;
            own_progress += g * (initial.v[i] - weights.v[i]);
            own_total += fabsf(sum.v[i]);
        }
        store(out[1], 0, col, m);
        store(out[2], 0, col, v);
        store(out[3], 0, col, sum);
        progress += own_progress;
        total += own_total;
    }
    progress = block_sum(progress);
    total = block_sum(total);
    if (threadIdx.x == 0) {
        ((double *)call.workspace)[blockIdx.x] = progress;
        ((double *)call.workspace)[gridDim.x + blockIdx.x] = total;
    }
}

static __global__ void prodigy_scalars_kernel(OpCall call, int64_t count) {
    const double *parts = (const double *)call.workspace;
    double progress = sum_of_parts(parts, count), total = sum_of_parts(parts + count, count);
    if (threadIdx.x == 0)
        prodigy_update_scalars(&call, progress, total);
}

bool gpu_prodigy_estimate(Gpu *gpu, const OpCall *call, Error *error) {
    int64_t count = flat_sum_parts(call->out[0].cols);
    return launch(gpu, count, BLOCK, error, prodigy_sums_kernel, *call) &&
           launch(gpu, 1, WARP, error, prodigy_scalars_kernel, *call, count);
}

static __global__ void prodigy_step_kernel(OpCall call) {
    const float *s = update_settings(&call), *scalars = (const float *)call.in[1].data;
    float step = scalars[PRODIGY_STEP], decay = step * s[UPDATE_WEIGHT_DECAY];
    float epsilon = scalars[PRODIGY_DISTANCE] * s[UPDATE_EPSILON];
    int64_t row, col;
    if (!find_pack(1, call.out[0].cols, &row, &col) || step == 0)
        return;
    Pack weights = load(call.out[0], 0, col), m = load(call.in[2], 0, col), v = load(call.in[3], 0, col);
    EACH(i) weights.v[i] -= weights.v[i] * decay + step * (m.v[i] / (sqrtf(v.v[i]) + epsilon));
    store(call.out[0], 0, col, weights);
}

bool gpu_prodigy_step(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_packs(gpu, call->out[0], error, prodigy_step_kernel, *call);
}

static __global__ void clip_values_kernel(OpCall call) {
    int64_t row, col;
    if (!find_pack(1, call.out[0].cols, &row, &col) || update_is_skipped(&call))
        return;
    float limit = update_value_limit(&call);
    Pack gradient = load(call.out[0], 0, col);
    EACH(i) gradient.v[i] = fmaxf(-limit, fminf(limit, gradient.v[i]));
    store(call.out[0], 0, col, gradient);
}

bool gpu_clip_values(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_packs(gpu, call->out[0], error, clip_values_kernel, *call);
}

static __global__ void average_kernel(OpCall call) {
    int64_t row, col;
    if (!find_pack(1, call.out[0].cols, &row, &col) || update_is_skipped(&call))
        return;
    Pack weights = load(call.in[2], 0, col), average = load(call.out[0], 0, col);
    EACH(i) average.v[i] += (weights.v[i] - average.v[i]) * update_settings(&call)[UPDATE_AVERAGE_SHARE];
    store(call.out[0], 0, col, average);
}

bool gpu_average(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_packs(gpu, call->out[0], error, average_kernel, *call);
}

static __global__ void loss_scale_kernel(OpCall call) {
    if (threadIdx.x == 0)
        loss_scale_update(&call);
}

bool gpu_loss_scale(Gpu *gpu, const OpCall *call, Error *error) {
    return launch(gpu, 1, WARP, error, loss_scale_kernel, *call);
}

// Normalisation over rows.
#include "kernels/cuda/pack.cuh"

DEVICE float row_mean(const Matrix &x, int64_t row, NormParams params) {
    if (!params.subtract_mean)
        return 0;
    float sum = 0;
    EACH_PACK_OF_ROW(col, x.cols) {
        Pack in = load(x, row, col);
        EACH(i) sum += in.v[i];
    }
    return block_sum(sum) / (float)x.cols;
}

// Elements past the end of the row stay zero.
DEVICE Pack load_centred(const Matrix &x, int64_t row, int64_t col, float mean) {
    Pack pack = load(x, row, col);
    int count = pack_count(col, x.cols);
    EACH(i) pack.v[i] -= i < count ? mean : 0;
    return pack;
}

static __global__ void norm_kernel(Matrix out, Matrix x, Matrix scale, Matrix shift, NormParams params) {
    int64_t row = blockIdx.x;
    float mean = row_mean(x, row, params), squares = 0;
    EACH_PACK_OF_ROW(col, x.cols) {
        Pack centred = load_centred(x, row, col, mean);
        EACH(i) squares += centred.v[i] * centred.v[i];
    }
    float inverse_deviation = rsqrtf(block_sum(squares) / (float)x.cols + params.epsilon);
    EACH_PACK_OF_ROW(col, x.cols) {
        Pack centred = load_centred(x, row, col, mean);
        Pack factor = load_or(scale, row, col, 0), result = load_or(shift, row, col, 0);
        EACH(i) result.v[i] += centred.v[i] * inverse_deviation * (params.scale_offset + factor.v[i]);
        store(out, row, col, result);
    }
}

bool gpu_norm(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_rows(gpu, call->in[0], error, norm_kernel, call->out[0], call->in[0], call->in[1],
                       call->in[2], call->params.norm);
}

// The gradient for the normalised row.
DEVICE Pack load_scaled(const Matrix &dy, const Matrix &scale, int64_t row, int64_t col, NormParams params) {
    Pack gradient = load(dy, row, col), factor = load_or(scale, row, col, 0);
    EACH(i) gradient.v[i] *= params.scale_offset + factor.v[i];
    return gradient;
}

static __global__ void norm_backward_kernel(Matrix dx, Matrix x, Matrix scale, Matrix dy, Matrix addend,
                                            NormParams params) {
    int64_t row = blockIdx.x;
    float width = (float)x.cols, mean = row_mean(x, row, params), squares = 0, sum = 0, product = 0;
    EACH_PACK_OF_ROW(col, x.cols) {
        Pack centred = load_centred(x, row, col, mean), gradient = load_scaled(dy, scale, row, col, params);
        EACH(i) {
            squares += centred.v[i] * centred.v[i];
            sum += gradient.v[i];
            product += gradient.v[i] * centred.v[i];
        }
    }
    float variance = block_sum(squares) / width + params.epsilon, inverse_deviation = rsqrtf(variance);
    float mean_gradient = params.subtract_mean ? block_sum(sum) / width : 0;
    float projection = block_sum(product) / width / variance;
    EACH_PACK_OF_ROW(col, x.cols) {
        Pack centred = load_centred(x, row, col, mean), gradient = load_scaled(dy, scale, row, col, params);
        Pack result = load_or(addend, row, col, 0);
        EACH(i)
        result.v[i] += (gradient.v[i] - mean_gradient - centred.v[i] * projection) * inverse_deviation;
        store(dx, row, col, result);
    }
}

bool gpu_norm_backward(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_rows(gpu, call->in[0], error, norm_backward_kernel, call->out[0], call->in[0], call->in[1],
                       call->in[2], call->in[3], call->params.norm);
}

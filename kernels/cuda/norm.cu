// Normalisation over rows, and over heads with rotary positions.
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

struct Rope {
    Matrix out, x, q_weight, k_weight, angles, dy;
    RopeParams params;
    int64_t heads; // of q and k together
    int lanes;     // that share a head
};

// A thread's share of one head of one row. Spare threads get no columns, but still take part in the sums.
struct Head {
    Matrix out, x, weight, dy;
    int64_t row, token, first_col, col_step;
};

DEVICE Head find_head(const Rope &r) {
    int64_t size = r.angles.cols, number = thread_number() / r.lanes, head = number % r.heads;
    Head h;
    h.row = number / r.heads;
    h.token = h.row / r.params.batch;
    h.first_col = h.row < r.x.rows ? (int64_t)(threadIdx.x % r.lanes) * PACK : size;
    h.col_step = (int64_t)r.lanes * PACK;
    h.out = columns(r.out, head * size, size);
    h.x = columns(r.x, head * size, size);
    h.dy = columns(r.dy, head * size, size);
    h.weight = r.q_weight;
    if (2 * head >= r.heads)
        h.weight.data = r.k_weight.data;
    return h;
}

// Turns each pair by its angle, or with a direction of -1 back.
DEVICE Pack rotate(const Pack &pairs, const Pack &angles, float direction) {
    Pack turned;
    EACH(i) {
        float cosine = angles.v[i & ~1], sine = direction * angles.v[i | 1];
        turned.v[i] = pairs.v[i] * cosine + pairs.v[i ^ 1] * (i % 2 ? sine : -sine);
    }
    return turned;
}

static __global__ void qk_rope_kernel(Rope r) {
    Head h = find_head(r);
    float squares = 0;
    for (int64_t col = h.first_col; col < h.x.cols; col += h.col_step) {
        Pack in = load(h.x, h.row, col);
        EACH(i) squares += in.v[i] * in.v[i];
    }
    float inverse_deviation = rsqrtf(lane_sum(squares, r.lanes) / (float)h.x.cols + r.params.epsilon);
    for (int64_t col = h.first_col; col < h.x.cols; col += h.col_step) {
        Pack in = load(h.x, h.row, col), weight = load(h.weight, 0, col);
        EACH(i) in.v[i] *= inverse_deviation * weight.v[i];
        store(h.out, h.row, col, rotate(in, load(r.angles, h.token, col), 1));
    }
}

// The gradient for the normalised head.
DEVICE Pack load_unturned(const Rope &r, const Head &h, int64_t col) {
    Pack gradient = rotate(load(h.dy, h.row, col), load(r.angles, h.token, col), -1);
    Pack weight = load(h.weight, 0, col);
    EACH(i) gradient.v[i] *= weight.v[i];
    return gradient;
}

static __global__ void qk_rope_backward_kernel(Rope r) {
    Head h = find_head(r);
    float size = (float)h.x.cols, squares = 0, product = 0;
    for (int64_t col = h.first_col; col < h.x.cols; col += h.col_step) {
        Pack in = load(h.x, h.row, col), gradient = load_unturned(r, h, col);
        EACH(i) {
            squares += in.v[i] * in.v[i];
            product += gradient.v[i] * in.v[i];
        }
    }
    float variance = lane_sum(squares, r.lanes) / size + r.params.epsilon,
          inverse_deviation = rsqrtf(variance);
    float projection = lane_sum(product, r.lanes) / size / variance;
    for (int64_t col = h.first_col; col < h.x.cols; col += h.col_step) {
        Pack in = load(h.x, h.row, col), gradient = load_unturned(r, h, col);
        EACH(i) gradient.v[i] = (gradient.v[i] - in.v[i] * projection) * inverse_deviation;
        store(h.out, h.row, col, gradient);
    }
}

static bool launch_rope(Gpu *gpu, const OpCall *call, void (*kernel)(Rope), Matrix dy, Error *error) {
    const Matrix *in = call->in;
    Rope r = {call->out[0], in[0], in[1], in[2], in[3], dy, call->params.rope, in[0].cols / in[3].cols, 1};
    while (r.lanes < WARP && (int64_t)r.lanes * PACK < r.angles.cols)
        r.lanes *= 2;
    return launch_threads(gpu, r.x.rows * r.heads * r.lanes, error, kernel, r);
}

bool gpu_qk_rope(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_rope(gpu, call, qk_rope_kernel, call->in[0], error); // its dy is never read
}

bool gpu_qk_rope_backward(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_rope(gpu, call, qk_rope_backward_kernel, call->in[4], error);
}

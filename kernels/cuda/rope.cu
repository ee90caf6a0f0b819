// RMSNorm of each head of q and k, then RoPE.
#include "kernels/cuda/pack.cuh"

extern "C" {
#include "kernels/cuda/workspace.h"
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
    int64_t size = r.q_weight.cols, number = thread_number() / r.lanes, head = number % r.heads;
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

// Rotates each pair by `direction` (1 or -1) times its angle. Without angles it changes nothing.
DEVICE Pack rotate(const Pack &pairs, const Matrix &all_angles, int64_t token, int64_t col, float direction) {
    if (!all_angles.rows)
        return pairs;
    Pack angles = load(all_angles, token, col), turned;
    EACH(i) {
        float cosine = angles.v[i & ~1], sine = direction * angles.v[i | 1];
        turned.v[i] = pairs.v[i] * cosine + pairs.v[i ^ 1] * (i % 2 ? sine : -sine);
    }
    return turned;
}

DEVICE float inverse_rms(const Matrix &head, int64_t row, int64_t first_col, int lanes, float epsilon) {
    float squares = 0;
    for (int64_t col = first_col; col < head.cols; col += (int64_t)lanes * PACK) {
        Pack in = load(head, row, col);
        EACH(i) squares += in.v[i] * in.v[i];
    }
    return rsqrtf(lane_sum(squares, lanes) / (float)head.cols + epsilon);
}

static __global__ void qk_rope_kernel(Rope r) {
    Head h = find_head(r);
    float inverse_deviation = inverse_rms(h.x, h.row, h.first_col, r.lanes, r.params.epsilon);
    for (int64_t col = h.first_col; col < h.x.cols; col += h.col_step) {
        Pack in = load(h.x, h.row, col), weight = load(h.weight, 0, col);
        EACH(i) in.v[i] *= inverse_deviation * weight.v[i];
        store(h.out, h.row, col, rotate(in, r.angles, h.token, col, 1));
    }
}

// The gradient for the normalised head.
DEVICE Pack load_unturned(const Rope &r, const Head &h, int64_t col) {
    Pack gradient = rotate(load(h.dy, h.row, col), r.angles, h.token, col, -1);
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

static int lanes_for(int64_t head_size) {
    int lanes = 1;
    while (lanes < WARP && (int64_t)lanes * PACK < head_size)
        lanes *= 2;
    return lanes;
}

static bool launch_rope(Gpu *gpu, const OpCall *call, void (*kernel)(Rope), Matrix dy, Error *error) {
    const Matrix *in = call->in;
    int64_t size = in[1].cols;
    Rope r = {call->out[0],      in[0],          in[1], in[2], in[3], dy, call->params.rope,
              in[0].cols / size, lanes_for(size)};
    return launch_threads(gpu, r.x.rows * r.heads * r.lanes, error, kernel, r);
}

bool gpu_qk_rope(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_rope(gpu, call, qk_rope_kernel, call->in[0], error); // its dy is never read
}

bool gpu_qk_rope_backward(Gpu *gpu, const OpCall *call, Error *error) {
    return launch_rope(gpu, call, qk_rope_backward_kernel, call->in[4], error);
}

struct WeightSums {
    Matrix sums; // a row for each strip: its part of q's gradient, then of k's
    Matrix x, angles, dy;
    RopeParams params;
    int64_t heads, size; // of q alone
    int lanes;
};

// A block takes one strip of the heads of q or of k, in as many columns as its lanes hold at once.
static __global__ void qk_weight_kernel(WeightSums w) {
    int64_t strip = blockIdx.x % w.sums.rows, side = blockIdx.x / w.sums.rows % 2;
    int64_t col_step = (int64_t)w.lanes * PACK, first_col = blockIdx.x / w.sums.rows / 2 * col_step;
    int64_t lane_col = (int64_t)(threadIdx.x % w.lanes) * PACK, col = first_col + lane_col;
    Pack sum = pack_of(0);
    for (int within = (int)threadIdx.x / w.lanes; within < QK_STRIP_HEADS; within += BLOCK / w.lanes) {
        int64_t number = strip * QK_STRIP_HEADS + within, row = number / w.heads;
        int64_t first = (side * w.heads + number % w.heads) * w.size;
        Matrix x = columns(w.x, first, w.size);
        bool present = row < x.rows;
        float inverse_deviation = inverse_rms(x, row, present ? lane_col : w.size, w.lanes, w.params.epsilon);
        if (!present || col >= w.size)
            continue;
        Pack in = load(x, row, col);
        Pack gradient =
            rotate(load(columns(w.dy, first, w.size), row, col), w.angles, row / w.params.batch, col, -1);
        EACH(i) sum.v[i] += gradient.v[i] * (in.v[i] * inverse_deviation);
    }
    float total = sum_down_block(sum, w.lanes);
    if (threadIdx.x < col_step && first_col + threadIdx.x < w.size)
        store_one(w.sums, strip, side * w.size + first_col + threadIdx.x, total);
}

bool gpu_qk_weight_backward(Gpu *gpu, const OpCall *call, Error *error) {
    const Matrix *in = call->in;
    int64_t size = call->out[0].cols, strips = qk_weight_strips(call);
    Matrix sums = workspace_matrix(call, 0, DTYPE_F32, strips, 2 * size);
    WeightSums w = {sums, in[0],          in[1], in[2], call->params.rope, in[0].cols / size / 2,
                    size, lanes_for(size)};
    return launch(gpu, strips * 2 * divide_up(size, (int64_t)w.lanes * PACK), BLOCK, error, qk_weight_kernel,
                  w) &&
           gpu_join_strips(gpu, call->out[0], matrix_part(sums, 0, strips, 0, size), false, error) &&
           gpu_join_strips(gpu, call->out[1], matrix_part(sums, 0, strips, size, size), false, error);
}

// RMSNorm of each head of q and k, then RoPE.
//
// A thread holds both elements of each pair that it rotates. So the kernels see a head as SPANS runs of
// columns, and take a pack of each at once: one span where pairs are adjacent, and two with `pairs_halves`.
#include "kernels/cuda/pack.cuh"

extern "C" {
#include "kernels/cuda/workspace.h"
}

#define EACH_SPAN(s) _Pragma("unroll") for (int s = 0; s < SPANS; s++) // NOLINT(bugprone-macro-parentheses)

template <int SPANS> struct Packs { Pack of[SPANS]; };

template <int SPANS> DEVICE Matrix span_of(const Matrix &head, int span) {
    return columns(head, span * (head.cols / SPANS), head.cols / SPANS);
}

template <int SPANS> DEVICE Packs<SPANS> load_spans(const Matrix &head, int64_t row, int64_t col) {
    Packs<SPANS> packs;
    EACH_SPAN(s) packs.of[s] = load(span_of<SPANS>(head, s), row, col);
    return packs;
}

template <int SPANS>
DEVICE void store_spans(const Matrix &head, int64_t row, int64_t col, const Packs<SPANS> &packs) {
    EACH_SPAN(s) store(span_of<SPANS>(head, s), row, col, packs.of[s]);
}

// Rotates each pair by `direction` (1 or -1) times its angle. Without angles it changes nothing.
template <int SPANS>
DEVICE Packs<SPANS> rotate(const Packs<SPANS> &pairs, const Matrix &all_angles, int64_t token, int64_t col,
                           float direction) {
    if (!all_angles.rows)
        return pairs;
    Packs<SPANS> angles, turned;
    EACH_SPAN(s) angles.of[s] = load(all_angles, token, SPANS * col + (int64_t)s * PACK);
    EACH_SPAN(s) EACH(i) {
        int angle = SPANS == 1 ? i & ~1 : 2 * i;
        const float *turn = angles.of[angle / PACK].v + angle % PACK;
        float sine = direction * turn[1], other = pairs.of[SPANS - 1 - s].v[SPANS == 1 ? i ^ 1 : i];
        bool is_second = SPANS == 1 ? i % 2 : s;
        turned.of[s].v[i] = pairs.of[s].v[i] * turn[0] + other * (is_second ? sine : -sine);
    }
    return turned;
}

template <int SPANS>
DEVICE float inverse_rms(const Matrix &head, int64_t row, int64_t first_col, int lanes, float epsilon) {
    float squares = 0;
    for (int64_t col = first_col; col < head.cols / SPANS; col += (int64_t)lanes * PACK) {
        Packs<SPANS> in = load_spans<SPANS>(head, row, col);
        EACH_SPAN(s) EACH(i) squares += in.of[s].v[i] * in.of[s].v[i];
    }
    return rsqrtf(lane_sum(squares, lanes) / (float)head.cols + epsilon);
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
    int64_t size = r.params.head_size, number = thread_number() / r.lanes, head = number % r.heads;
    Head h;
    h.row = number / r.heads;
    h.token = h.row / r.params.batch;
    h.first_col = h.row < r.x.rows ? (int64_t)(threadIdx.x % r.lanes) * PACK : size;
    h.col_step = (int64_t)r.lanes * PACK;
    h.out = columns(r.out, head * size, size);
    h.x = columns(r.x, head * size, size);
    h.dy = columns(r.dy, head * size, size);
    h.weight = r.q_weight;
    if (head >= r.params.query_heads)
        h.weight.data = r.k_weight.data;
    return h;
}

// packs *= factor * weight. Without a weight there is no norm, and it changes nothing.
template <int SPANS> DEVICE void apply_weight(Packs<SPANS> &packs, const Head &h, int64_t col, float factor) {
    if (!h.weight.rows)
        return;
    Packs<SPANS> weight = load_spans<SPANS>(h.weight, 0, col);
    EACH_SPAN(s) EACH(i) packs.of[s].v[i] *= factor * weight.of[s].v[i];
}

template <int SPANS> static __global__ void qk_rope_kernel(Rope r) {
    Head h = find_head(r);
    float inverse_deviation =
        h.weight.rows ? inverse_rms<SPANS>(h.x, h.row, h.first_col, r.lanes, r.params.epsilon) : 1;
    for (int64_t col = h.first_col; col < h.x.cols / SPANS; col += h.col_step) {
        Packs<SPANS> in = load_spans<SPANS>(h.x, h.row, col);
        apply_weight(in, h, col, inverse_deviation);
        store_spans(h.out, h.row, col, rotate(in, r.angles, h.token, col, 1));
    }
}

// The gradient for the normalised head.
template <int SPANS> DEVICE Packs<SPANS> load_unturned(const Rope &r, const Head &h, int64_t col) {
    Packs<SPANS> gradient = rotate(load_spans<SPANS>(h.dy, h.row, col), r.angles, h.token, col, -1);
    apply_weight(gradient, h, col, 1);
    return gradient;
}

template <int SPANS> static __global__ void qk_rope_backward_kernel(Rope r) {
    Head h = find_head(r);
    int64_t end = h.x.cols / SPANS;
    if (!h.weight.rows) {
        for (int64_t col = h.first_col; col < end; col += h.col_step)
            store_spans(h.out, h.row, col, load_unturned<SPANS>(r, h, col));
        return;
    }
    float size = (float)h.x.cols, squares = 0, product = 0;
    for (int64_t col = h.first_col; col < end; col += h.col_step) {
        Packs<SPANS> in = load_spans<SPANS>(h.x, h.row, col), gradient = load_unturned<SPANS>(r, h, col);
        EACH_SPAN(s) EACH(i) {
            squares += in.of[s].v[i] * in.of[s].v[i];
            product += gradient.of[s].v[i] * in.of[s].v[i];
        }
    }
    float variance = lane_sum(squares, r.lanes) / size + r.params.epsilon,
          inverse_deviation = rsqrtf(variance);
    float projection = lane_sum(product, r.lanes) / size / variance;
    for (int64_t col = h.first_col; col < end; col += h.col_step) {
        Packs<SPANS> in = load_spans<SPANS>(h.x, h.row, col), gradient = load_unturned<SPANS>(r, h, col);
        EACH_SPAN(s)
        EACH(i) gradient.of[s].v[i] = (gradient.of[s].v[i] - in.of[s].v[i] * projection) * inverse_deviation;
        store_spans(h.out, h.row, col, gradient);
    }
}

static int64_t span_size(RopeParams params) {
    return params.pairs_halves ? params.head_size / 2 : params.head_size;
}

static int lanes_for(RopeParams params) {
    int lanes = 1;
    while (lanes < WARP && (int64_t)lanes * PACK < span_size(params))
        lanes *= 2;
    return lanes;
}

static bool launch_rope(Gpu *gpu, const OpCall *call, void (*kernel)(Rope), Matrix dy, Error *error) {
    const Matrix *in = call->in;
    RopeParams p = call->params.rope;
    Rope r = {call->out[0], in[0], in[1], in[2], in[3], dy, p, in[0].cols / p.head_size, lanes_for(p)};
    return launch_threads(gpu, r.x.rows * r.heads * r.lanes, error, kernel, r);
}

bool gpu_qk_rope(Gpu *gpu, const OpCall *call, Error *error) {
    auto kernel = call->params.rope.pairs_halves ? qk_rope_kernel<2> : qk_rope_kernel<1>;
    return launch_rope(gpu, call, kernel, call->in[0], error); // its dy is never read
}

bool gpu_qk_rope_backward(Gpu *gpu, const OpCall *call, Error *error) {
    auto kernel = call->params.rope.pairs_halves ? qk_rope_backward_kernel<2> : qk_rope_backward_kernel<1>;
    return launch_rope(gpu, call, kernel, call->in[4], error);
}

struct WeightSums {
    Matrix sums; // a row for each strip: its part of q's gradient, then of k's
    Matrix x, angles, dy;
    RopeParams params;
    int64_t key_heads;
    int lanes;
};

// A block takes one strip of the heads of q or of k, in as many columns as its lanes hold at once. The one
// with fewer heads gives zeros in its last strips.
template <int SPANS> static __global__ void qk_weight_kernel(WeightSums w) {
    int64_t strip = blockIdx.x % w.sums.rows, side = blockIdx.x / w.sums.rows % 2;
    int64_t size = w.params.head_size, heads = side ? w.key_heads : w.params.query_heads;
    int64_t col_step = (int64_t)w.lanes * PACK, first_col = blockIdx.x / w.sums.rows / 2 * col_step;
    int64_t lane_col = (int64_t)(threadIdx.x % w.lanes) * PACK, col = first_col + lane_col;
    Packs<SPANS> sum = {};
    for (int within = (int)threadIdx.x / w.lanes; within < QK_STRIP_HEADS; within += BLOCK / w.lanes) {
        int64_t number = strip * QK_STRIP_HEADS + within, row = number / heads;
        int64_t first = (side * w.params.query_heads + number % heads) * size;
        Matrix x = columns(w.x, first, size);
        bool present = row < x.rows;
        float inverse_deviation =
            inverse_rms<SPANS>(x, row, present ? lane_col : size, w.lanes, w.params.epsilon);
        if (!present || col >= size / SPANS)
            continue;
        Packs<SPANS> in = load_spans<SPANS>(x, row, col),
                     dy = load_spans<SPANS>(columns(w.dy, first, size), row, col);
        Packs<SPANS> gradient = rotate(dy, w.angles, row / w.params.batch, col, -1);
        EACH_SPAN(s) EACH(i) sum.of[s].v[i] += gradient.of[s].v[i] * (in.of[s].v[i] * inverse_deviation);
    }
    EACH_SPAN(s) {
        if (s > 0)
            __syncthreads(); // the last sum's shared memory has been read
        float total = sum_down_block(sum.of[s], w.lanes);
        Matrix sums = span_of<SPANS>(columns(w.sums, side * size, size), s);
        if (threadIdx.x < col_step && first_col + threadIdx.x < sums.cols)
            store_one(sums, strip, first_col + threadIdx.x, total);
    }
}

bool gpu_qk_weight_backward(Gpu *gpu, const OpCall *call, Error *error) {
    const Matrix *in = call->in;
    RopeParams p = call->params.rope;
    int64_t size = p.head_size, strips = qk_weight_strips(call);
    Matrix sums = workspace_matrix(call, 0, DTYPE_F32, strips, 2 * size);
    WeightSums w = {sums, in[0], in[1], in[2], p, in[0].cols / size - p.query_heads, lanes_for(p)};
    auto kernel = p.pairs_halves ? qk_weight_kernel<2> : qk_weight_kernel<1>;
    return launch(gpu, strips * 2 * divide_up(span_size(p), (int64_t)w.lanes * PACK), BLOCK, error, kernel,
                  w) &&
           gpu_join_strips(gpu, call->out[0], matrix_part(sums, 0, strips, 0, size), false, error) &&
           gpu_join_strips(gpu, call->out[1], matrix_part(sums, 0, strips, size, size), false, error);
}

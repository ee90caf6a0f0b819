// RMSNorm of each head of q and k, then RoPE.
//
// A thread holds both elements of each pair that it rotates. So the kernels see a head as SPANS runs of
// columns, and take a pack of each at once: one span where pairs are adjacent, and two with `pairs_halves`.
#include "kernels/cuda/operand.cuh"

extern "C" {
#include "kernels/cuda/workspace.h"
}

// In the fast case, a head is one span with a pack for each lane, and a thread takes this many heads of q or
// of k, which share their angles and their weight.
enum { HELD_HEADS = 4 };

// NOLINTBEGIN(bugprone-macro-parentheses)
#define EACH_SPAN(s) _Pragma("unroll") for (int s = 0; s < SPANS; s++)
#define EACH_HEAD(k) _Pragma("unroll") for (int k = 0; k < (HELD ? HELD : 1); k++)
// NOLINTEND(bugprone-macro-parentheses)

template <int SPANS> struct Packs { Pack of[SPANS]; };

template <int SPANS> DEVICE Matrix span_of(const Matrix &head, int span) {
    return columns(head, span * (head.cols / SPANS), head.cols / SPANS);
}

// The cosines and sines of the pairs in one pack of each span. An absent angle is zero.
template <int HELD, int SPANS>
DEVICE Packs<SPANS> load_angles(const Matrix &all, bool present, Index<HELD> token, Index<HELD> col) {
    Packs<SPANS> angles;
    EACH_SPAN(s) EACH(i) angles.of[s].v[i] = i % 2 ? 0 : 1;
    if (all.rows && present)
        EACH_SPAN(s) angles.of[s] = load_fp32<HELD>(all, token, SPANS * col + (Index<HELD>)s * PACK);
    return angles;
}

// Rotates each pair by `direction` (1 or -1) times its angle.
template <int SPANS>
DEVICE Packs<SPANS> rotate(const Packs<SPANS> &pairs, const Packs<SPANS> &angles, float direction) {
    Packs<SPANS> turned;
    EACH_SPAN(s) EACH(i) {
        int angle = SPANS == 1 ? i & ~1 : 2 * i;
        const float *turn = angles.of[angle / PACK].v + angle % PACK;
        float sine = direction * turn[1], other = pairs.of[SPANS - 1 - s].v[SPANS == 1 ? i ^ 1 : i];
        bool is_second = SPANS == 1 ? i % 2 : s;
        turned.of[s].v[i] = pairs.of[s].v[i] * turn[0] + other * (is_second ? sine : -sine);
    }
    return turned;
}

template <int SPANS> DEVICE float dot(const Packs<SPANS> &a, const Packs<SPANS> &b) {
    float sum = 0;
    EACH_SPAN(s) EACH(i) sum += a.of[s].v[i] * b.of[s].v[i];
    return sum;
}

struct Rope {
    Matrix out, x, q_weight, k_weight, angles, dy;
    RopeParams params;
    float inverse_size;
    int lanes;                // that share a head
    int64_t heads;            // of q and k together
    int64_t query_runs, runs; // of heads that a thread takes, in a row
};

// A thread's part of a run of heads in one row. It has `chunks` packs in each span of each head. Spare
// threads get no heads, but still take part in the sums.
template <int HELD> struct Heads {
    Share<HELD> share; // pack k + c is chunk c of head k, since only one of the two can be above 0
    Index<HELD> first_col, token;
    int chunks;
    Matrix weight;
};

template <int HELD, int SPANS> DEVICE Heads<HELD> find_heads(const Rope &r) {
    using I = Index<HELD>;
    const I most = HELD ? HELD : 1;
    I size = (I)r.params.head_size, number = (I)thread_number() / r.lanes, run = number % (I)r.runs;
    I row = number / (I)r.runs, col = (threadIdx.x & (r.lanes - 1)) * PACK, step = (I)r.lanes * PACK;
    bool is_key = run >= (I)r.query_runs;
    I first = is_key ? (I)r.params.query_heads + (run - (I)r.query_runs) * most : run * most;
    I left = (I)(is_key ? r.heads : r.params.query_heads) - first;
    Heads<HELD> h;
    int count = row < (I)r.out.rows && col < size / SPANS ? (int)(left < most ? left : most) : 0;
    h.chunks = HELD || !count ? 1 : (int)((size / SPANS - col + step - 1) / step);
    h.share = {row, col, 0, HELD ? size : step, count * h.chunks};
    h.first_col = first * size;
    h.token = row / (I)r.params.batch;
    h.weight = r.q_weight;
    h.weight.data = is_key ? r.k_weight.data : r.q_weight.data;
    return h;
}

// A thread's part of a matrix of heads.
template <int HELD, int SPANS> struct Spans {
    Operand<HELD> of[SPANS];

    METHOD Packs<SPANS> get(int p) const {
        Packs<SPANS> packs;
        EACH_SPAN(s) packs.of[s] = of[s].get(p);
        return packs;
    }
    METHOD void set(int p, const Packs<SPANS> &packs) {
        EACH_SPAN(s) of[s].set(p, packs.of[s]);
    }
};

template <int SPANS, int HELD>
DEVICE Spans<HELD, SPANS> spans_of(const Matrix &m, const Rope &r, const Heads<HELD> &h, bool is_input) {
    Matrix head = m;
    head.type = HELD ? DTYPE_BF16 : m.type;
    head = columns(head, h.first_col, r.params.head_size);
    Spans<HELD, SPANS> spans;
    EACH_SPAN(s) {
        Matrix span = span_of<SPANS>(head, s);
        spans.of[s] = is_input ? fetch(span, h.share) : Operand<HELD>{span, h.share};
    }
    return spans;
}

// What the heads of a run have in common, in one chunk. Without a norm, the weight is 1.
template <int SPANS> struct Common { Packs<SPANS> angles, weight; };

template <int SPANS, int HELD>
DEVICE Common<SPANS> load_common(const Rope &r, const Heads<HELD> &h, int chunk) {
    Common<SPANS> common;
    common.angles = load_angles<HELD, SPANS>(r.angles, h.share.count, h.token, h.share.col_of(chunk));
    EACH_SPAN(s) common.weight.of[s] = vector_of(span_of<SPANS>(h.weight, s), h.share, 1).get(chunk);
    return common;
}

DEVICE float inverse_rms(const Rope &r, float squares) {
    return r.q_weight.rows ? rsqrtf(squares * r.inverse_size + r.params.epsilon) : 1;
}

template <int HELD, int SPANS> static __global__ void qk_rope_kernel(Rope r) {
    Heads<HELD> h = find_heads<HELD, SPANS>(r);
    Spans<HELD, SPANS> x = spans_of<SPANS>(r.x, r, h, true), out = spans_of<SPANS>(r.out, r, h, false);
    Common<SPANS> common = load_common<SPANS>(r, h, 0);
    float squares[HELD ? HELD : 1] = {};
    for (int c = 0; c < h.chunks; c++) {
        EACH_HEAD(k) {
            Packs<SPANS> in = x.get(k + c);
            squares[k] += dot(in, in);
        }
    }
    lane_sums(squares, r.lanes);
    for (int c = 0; c < h.chunks; c++) {
        if (c > 0)
            common = load_common<SPANS>(r, h, c);
        EACH_HEAD(k) {
            Packs<SPANS> in = x.get(k + c);
            float inverse_deviation = inverse_rms(r, squares[k]);
            EACH_SPAN(s) EACH(i) in.of[s].v[i] *= inverse_deviation * common.weight.of[s].v[i];
            out.set(k + c, rotate(in, common.angles, 1));
        }
    }
}

// The gradient for the normalised head.
template <int SPANS> DEVICE Packs<SPANS> turn_back(const Packs<SPANS> &dy, const Common<SPANS> &common) {
    Packs<SPANS> gradient = rotate(dy, common.angles, -1);
    EACH_SPAN(s) EACH(i) gradient.of[s].v[i] *= common.weight.of[s].v[i];
    return gradient;
}

// Without a norm, r.x is absent, and so reads as zero.
template <int HELD, int SPANS> static __global__ void qk_rope_backward_kernel(Rope r) {
    Heads<HELD> h = find_heads<HELD, SPANS>(r);
    Spans<HELD, SPANS> x = spans_of<SPANS>(r.x, r, h, true), dy = spans_of<SPANS>(r.dy, r, h, true);
    Spans<HELD, SPANS> dx = spans_of<SPANS>(r.out, r, h, false);
    Common<SPANS> common = {};
    float sums[HELD ? HELD * 2 : 2] = {}, *squares = sums, *products = sums + (HELD ? HELD : 1);
    for (int c = 0; c < h.chunks; c++) {
        common = load_common<SPANS>(r, h, c);
        EACH_HEAD(k) {
            Packs<SPANS> in = x.get(k + c);
            squares[k] += dot(in, in);
            products[k] += dot(turn_back(dy.get(k + c), common), in);
        }
    }
    lane_sums(sums, r.lanes);
    for (int c = 0; c < h.chunks; c++) {
        if (h.chunks > 1)
            common = load_common<SPANS>(r, h, c);
        EACH_HEAD(k) {
            Packs<SPANS> in = x.get(k + c), gradient = turn_back(dy.get(k + c), common);
            float inverse_deviation = inverse_rms(r, squares[k]);
            float projection = products[k] * r.inverse_size * inverse_deviation * inverse_deviation;
            EACH_SPAN(s) EACH(i) {
                float &g = gradient.of[s].v[i];
                g = (g - in.of[s].v[i] * projection) * inverse_deviation;
            }
            dx.set(k + c, gradient);
        }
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

struct RopeKernels {
    void (*fast)(Rope), (*adjacent)(Rope), (*halves)(Rope);
};

static bool launch_rope(Gpu *gpu, const OpCall *call, RopeKernels kernels, Matrix x, Matrix dy,
                        Error *error) {
    const Matrix *in = call->in, &out = call->out[0];
    RopeParams p = call->params.rope;
    int lanes = lanes_for(p);
    bool fast = !p.pairs_halves && p.head_size % PACK == 0 && p.head_size <= (int64_t)lanes * PACK &&
                takes_fast_case(gpu, {out, x, dy}, {in[1], in[2], in[3]});
    int64_t heads = out.cols / p.head_size, run = fast ? HELD_HEADS : 1;
    int64_t query_runs = divide_up(p.query_heads, run),
            runs = query_runs + divide_up(heads - p.query_heads, run);
    Rope r = {out, x, in[1], in[2], in[3], dy, p, 1 / (float)p.head_size, lanes, heads, query_runs, runs};
    auto kernel = fast ? kernels.fast : p.pairs_halves ? kernels.halves : kernels.adjacent;
    return launch_threads(gpu, out.rows * runs * lanes, error, kernel, r);
}

bool gpu_qk_rope(Gpu *gpu, const OpCall *call, Error *error) {
    RopeKernels kernels = {qk_rope_kernel<HELD_HEADS, 1>, qk_rope_kernel<GENERAL, 1>,
                           qk_rope_kernel<GENERAL, 2>};
    return launch_rope(gpu, call, kernels, call->in[0], {}, error);
}

bool gpu_qk_rope_backward(Gpu *gpu, const OpCall *call, Error *error) {
    RopeKernels kernels = {qk_rope_backward_kernel<HELD_HEADS, 1>, qk_rope_backward_kernel<GENERAL, 1>,
                           qk_rope_backward_kernel<GENERAL, 2>};
    Matrix x = call->in[0];
    x.rows = call->in[1].rows ? x.rows : 0;
    return launch_rope(gpu, call, kernels, x, call->in[4], error);
}

template <int SPANS> DEVICE Packs<SPANS> load_spans(const Matrix &head, int64_t row, int64_t col) {
    Packs<SPANS> packs;
    EACH_SPAN(s) packs.of[s] = load(span_of<SPANS>(head, s), row, col);
    return packs;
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
        float squares = 0;
        for (int64_t at = lane_col; present && at < size / SPANS; at += col_step) {
            Packs<SPANS> in = load_spans<SPANS>(x, row, at);
            squares += dot(in, in);
        }
        float inverse_deviation = rsqrtf(lane_sum(squares, w.lanes) / (float)size + w.params.epsilon);
        if (!present || col >= size / SPANS)
            continue;
        Packs<SPANS> in = load_spans<SPANS>(x, row, col),
                     dy = load_spans<SPANS>(columns(w.dy, first, size), row, col);
        Packs<SPANS> gradient =
            rotate(dy, load_angles<GENERAL, SPANS>(w.angles, true, row / w.params.batch, col), -1);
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

// Normalisation over rows. A block takes one row.
#include "kernels/cuda/operand.cuh"

// The fast case holds rows of up to BLOCK * HELD_PACKS packs.
enum { HELD_PACKS = 4 };

template <int HELD> DEVICE Share<HELD> find_share(const Matrix &x) {
    Share<HELD> s = {blockIdx.x, threadIdx.x * PACK, 0, blockDim.x * PACK, 0};
    for (int p = 0; HELD ? p < HELD : s.col_of(p) < x.cols; p++)
        s.count += s.col_of(p) < (Index<HELD>)x.cols;
    return s;
}

// Several sums over the block at one barrier. A kernel may call each instantiation once.
template <int N, int CALL> DEVICE void block_sums(float (&values)[N]) {
    enum { WARPS = BLOCK / WARP };
    __shared__ float of_warp[N][WARPS];
    lane_sums(values, WARP);
    if (threadIdx.x % WARP == 0)
        _Pragma("unroll") for (int i = 0; i < N; i++) of_warp[i][threadIdx.x / WARP] = values[i];
    __syncthreads();
    unsigned warp = threadIdx.x % WARPS;
    _Pragma("unroll") for (int i = 0; i < N; i++) values[i] = warp < blockDim.x / WARP ? of_warp[i][warp] : 0;
    lane_sums(values, WARPS);
}

enum { FOR_MEAN, FOR_DEVIATION };

template <int HELD> DEVICE float row_mean(const Operand<HELD> &x, NormParams params, float inverse_width) {
    if (!params.subtract_mean)
        return 0;
    float sum[1] = {};
    EACH_OF_SHARE(p, x.share) {
        Pack in = x.get(p);
        EACH(i) sum[0] += in.v[i];
    }
    block_sums<1, FOR_MEAN>(sum);
    return sum[0] * inverse_width;
}

// Elements past the end of the row stay zero.
template <int HELD> DEVICE Pack centre(const Operand<HELD> &x, int p, float mean) {
    Pack pack = x.get(p);
    EACH(i) {
        bool inside = HELD ? p < x.share.count : x.share.col_of(p) + i < x.m.cols;
        pack.v[i] -= inside ? mean : 0;
    }
    return pack;
}

struct Norm {
    Matrix out, sum, x, scale, shift, y, gate;
    NormParams params;
    float inverse_width;
};

template <int HELD> static __global__ void norm_kernel(Norm n) {
    Share<HELD> share = find_share<HELD>(n.x);
    Operand<HELD> x = fetch(n.x, share), out = {n.out, share};
    Vector<HELD> scale = vector_of(n.scale, share), shift = vector_of(n.shift, share);
    if (n.y.rows) {
        Operand<HELD> y = fetch(n.y, share), sum = {n.sum, share};
        Vector<HELD> gate = vector_of(n.gate, share, 1);
        EACH_OF_SHARE(p, share) sum.set(p, gated_sum(x.get(p), gate.get(p), y.get(p)));
        x = sum;
    }
    float mean = row_mean(x, n.params, n.inverse_width), squares[1] = {};
    EACH_OF_SHARE(p, share) {
        Pack centred = centre(x, p, mean);
        EACH(i) squares[0] += centred.v[i] * centred.v[i];
    }
    block_sums<1, FOR_DEVIATION>(squares);
    float inverse_deviation = rsqrtf(squares[0] * n.inverse_width + n.params.epsilon);
    EACH_OF_SHARE(p, share) {
        Pack centred = centre(x, p, mean);
        Pack factor = scale.get(p), result = shift.get(p);
        EACH(i) result.v[i] += centred.v[i] * inverse_deviation * (n.params.scale_offset + factor.v[i]);
        out.set(p, result);
    }
}

static int64_t threads_to_hold(const Matrix &x) {
    return round_up(divide_up(x.cols, (int64_t)PACK * HELD_PACKS), WARP);
}

template <typename Arguments>
static bool launch_norm(Gpu *gpu, const Arguments &n, bool suits_fast, void (*fast)(Arguments),
                        void (*general)(Arguments), Error *error) {
    int64_t threads = threads_to_hold(n.x);
    return launch(gpu, n.x.rows, (int)min_i64(threads, BLOCK), error,
                  suits_fast && threads <= BLOCK ? fast : general, n);
}

bool gpu_norm(Gpu *gpu, const OpCall *call, Error *error) {
    const Matrix *in = call->in, *out = call->out;
    Norm n = {out[0], out[1], in[0], in[1], in[2], in[3], in[4], call->params.norm, 1 / (float)in[0].cols};
    bool suits_fast = takes_fast_case(gpu, {n.out, n.sum, n.x, n.y}, {n.scale, n.shift, n.gate});
    return launch_norm(gpu, n, suits_fast, norm_kernel<HELD_PACKS>, norm_kernel<GENERAL>, error);
}

struct NormBackward {
    Matrix dx, gated, x, scale, dy, addend, gate;
    NormParams params;
    float inverse_width;
};

// The gradient for the normalised row.
template <int HELD>
DEVICE Pack scale_gradient(const Operand<HELD> &dy, int p, const Vector<HELD> &scale, NormParams params) {
    Pack gradient = dy.get(p), factor = scale.get(p);
    EACH(i) gradient.v[i] *= params.scale_offset + factor.v[i];
    return gradient;
}

template <int HELD> static __global__ void norm_backward_kernel(NormBackward n) {
    enum { SQUARES, GRADIENTS, PRODUCTS, SUMS };
    Share<HELD> share = find_share<HELD>(n.x);
    Operand<HELD> x = fetch(n.x, share), dy = fetch(n.dy, share), addend = fetch(n.addend, share);
    Operand<HELD> dx = {n.dx, share};
    Vector<HELD> scale = vector_of(n.scale, share);
    float mean = row_mean(x, n.params, n.inverse_width), sums[SUMS] = {};
    EACH_OF_SHARE(p, share) {
        Pack centred = centre(x, p, mean), gradient = scale_gradient(dy, p, scale, n.params);
        EACH(i) {
            sums[SQUARES] += centred.v[i] * centred.v[i];
            sums[GRADIENTS] += gradient.v[i];
            sums[PRODUCTS] += gradient.v[i] * centred.v[i];
        }
    }
    block_sums<SUMS, FOR_DEVIATION>(sums);
    float inverse_deviation = rsqrtf(sums[SQUARES] * n.inverse_width + n.params.epsilon);
    float mean_gradient = n.params.subtract_mean ? sums[GRADIENTS] * n.inverse_width : 0;
    float projection = sums[PRODUCTS] * n.inverse_width * inverse_deviation * inverse_deviation;
    EACH_OF_SHARE(p, share) {
        Pack centred = centre(x, p, mean), gradient = scale_gradient(dy, p, scale, n.params);
        Pack result = addend.get(p);
        EACH(i)
        result.v[i] += (gradient.v[i] - mean_gradient - centred.v[i] * projection) * inverse_deviation;
        dx.set(p, result);
    }
    if (n.gate.rows) {
        Operand<HELD> gated = {n.gated, share};
        Vector<HELD> gate = vector_of(n.gate, share);
        EACH_OF_SHARE(p, share) gated.set(p, gated_sum(pack_of(-0.0F), gate.get(p), dx.get(p)));
    }
}

bool gpu_norm_backward(Gpu *gpu, const OpCall *call, Error *error) {
    const Matrix *in = call->in, *out = call->out;
    NormBackward n = {
        out[0], out[1], in[0], in[1], in[2], in[3], in[4], call->params.norm, 1 / (float)in[0].cols};
    bool suits_fast = takes_fast_case(gpu, {n.dx, n.gated, n.x, n.dy, n.addend}, {n.scale, n.gate});
    return launch_norm(gpu, n, suits_fast, norm_backward_kernel<HELD_PACKS>, norm_backward_kernel<GENERAL>,
                       error);
}

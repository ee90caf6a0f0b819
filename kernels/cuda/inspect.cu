#include "kernels/cuda/pack.cuh"
#include "kernels/random_bits.h"

extern "C" {
#include "kernels/cuda/inspect.h"
#include "kernels/cuda/workspace.h"
}

// The first samples are the corners of the first and last matrix, where tiles are cut short.
enum { SAMPLES = 32, CORNER_SAMPLES = 8 };

struct Sample {
    int64_t offset; // in elements, from the output's start
    double value, slack;
};

struct Findings {
    Sample samples[SAMPLES];
    uint32_t fault; // or a hash
};

bool inspect_open(Gpu *gpu, Error *error) {
    return gpu_check(cudaMalloc((void **)&gpu->findings, sizeof(Findings)), "starting", error);
}

static __global__ void noise_kernel(Matrix m, int64_t count, int64_t step, uint64_t seed, float largest) {
    int64_t row, col;
    if (!find_pack(count * m.rows, m.cols, &row, &col))
        return;
    Pack noise;
    uint64_t state = random_subkey(seed, (uint64_t)thread_number());
    EACH(i) {
        state = state * 6364136223846793005 + 1442695040888963407;
        noise.v[i] = (float)(int32_t)(state >> 32) * 0x1p-31F * largest;
    }
    store(columns(m, row / m.rows * step, m.cols), row % m.rows, col, noise);
}

// fp8 noise is 1 or 1.5 in e4m3, and 0.5 or 1 in e5m2, with either sign. Tensor cores keep fewer bits of an
// fp8 sum than fp32 has, but enough for these.
enum {
    FP8_NOISE_BASE = 0x38,
    FP8_NOISE_SIZE = 0x04,
    FP8_NOISE_SIGN = 0x80,
    FP8_NOISE_BITS = FP8_NOISE_SIZE | FP8_NOISE_SIGN
};

DEVICE double fp8_noise(const Matrix &m, int64_t index, bool is_e5m2) {
    uint8_t code = ((const uint8_t *)m.data)[index];
    return (code & FP8_NOISE_SIGN ? -1 : 1) * ((is_e5m2 ? 0.5 : 1) + (code & FP8_NOISE_SIZE ? 0.5 : 0));
}

static __global__ void byte_noise_kernel(Matrix m, uint64_t seed, bool fp8) {
    int64_t row, col;
    uint64_t noise = random_subkey(seed, (uint64_t)thread_number()), each_byte = 0x0101010101010101;
    if (find_pack(m.rows, m.cols, &row, &col))
        *(uint64_t *)((char *)m.data + row * m.stride + col) =
            fp8 ? (noise & FP8_NOISE_BITS * each_byte) | FP8_NOISE_BASE * each_byte : noise;
}

// Also of the operands and the sums of an int8 product.
DEVICE double element(const Matrix &m, int64_t index) {
    if (m.type == DTYPE_U8)
        return ((const int8_t *)m.data)[index];
    return m.type == DTYPE_I32 ? (double)((const int32_t *)m.data)[index] : (double)load_one(m, 0, index);
}

static bool fill(Gpu *gpu, Matrix m, int64_t count, int64_t step, uint64_t seed, Error *error,
                 float largest = 1) {
    if (m.type == DTYPE_U8)
        return launch_packs(gpu, m, error, byte_noise_kernel, m, seed, false);
    count = step ? count : 1; // the products may share one matrix
    return launch_threads(gpu, count * m.rows * divide_up(m.cols, PACK), error, noise_kernel, m, count, step,
                          seed, largest);
}

bool inspect_fill(Gpu *gpu, Matrix m, float largest, uint64_t seed, Error *error) {
    return fill(gpu, m, 1, 0, seed, error, largest);
}

// This block's place along one axis of the output.
DEVICE int64_t pick(int64_t length, unsigned axis) {
    if (blockIdx.x < CORNER_SAMPLES)
        return blockIdx.x >> axis & 1 ? length - 1 : 0;
    return (int64_t)(random_subkey(axis, blockIdx.x) % (uint64_t)length);
}

struct Terms {
    double sum, magnitude;
};

DEVICE void add_term(Terms *terms, double term) {
    terms->sum += term;
    terms->magnitude += fabs(term);
}

// The tolerance allows for any order of summation, for tensor cores, which truncate as they add, and for a
// second rounding when `addend` joins the sum. It does not allow for TF32 in a short sum.
DEVICE void record(Findings *findings, int64_t offset, Terms terms, double addend, double addend_magnitude,
                   DType in_type, DType out_type) {
    double sum = block_sum(terms.sum), magnitude = block_sum(terms.magnitude);
    double summation = in_type == DTYPE_F32 ? 0x1p-19 : 0x1p-15,
           rounding = out_type == DTYPE_F32 ? 0x1p-19 : 0x1p-7;
    double slack = magnitude * summation + (fabs(sum) + addend_magnitude) * rounding;
    if (threadIdx.x == 0)
        findings->samples[blockIdx.x] = {offset, sum + addend, out_type == DTYPE_I32 ? 0 : slack};
}

static __global__ void predict_product_kernel(Findings *findings, Product p, int64_t depth) {
    int64_t row = pick(p.out.rows, 0), col = pick(p.out.cols, 1), matrix = pick(p.count, 2);
    Terms terms = {0, 0};
    for (int64_t k = threadIdx.x; k < depth; k += blockDim.x) {
        int64_t in_a = p.params.transpose_a ? k * p.a.stride + row : row * p.a.stride + k;
        int64_t in_b = p.params.transpose_b ? col * p.b.stride + k : k * p.b.stride + col;
        if (p.fp8.a_scales)
            add_term(&terms, fp8_noise(p.a, in_a, false) * p.fp8.a_scales[row] *
                                 fp8_noise(p.b, in_b, p.fp8.b_is_e5m2) * p.fp8.b_scales[col]);
        else
            add_term(&terms, (double)p.params.alpha * element(p.a, matrix * p.a_step + in_a) *
                                 element(p.b, matrix * p.b_step + in_b));
    }
    int64_t offset = matrix * p.out_step + row * p.out.stride + col;
    double bias = p.bias.rows ? load_one(p.bias, 0, col) : 0;
    double before = p.params.accumulate ? load_one(p.out, 0, offset) : 0;
    record(findings, offset, terms, bias + before, fabs(bias) + fabs(before), p.a.type, p.out.type);
}

static bool fill_factor(Gpu *gpu, const Matrix &m, int64_t count, int64_t step, float *fp8_scales,
                        uint64_t seed, Error *error) {
    if (!fp8_scales)
        return fill(gpu, m, count, step, seed, error);
    return launch_packs(gpu, m, error, byte_noise_kernel, m, seed, true) &&
           fill(gpu, {fp8_scales, DTYPE_F32, 1, m.rows, m.rows}, 1, 0, ~seed, error);
}

bool inspect_prepare_product(Gpu *gpu, const Product *p, Error *error) {
    int64_t depth = product_depth(p);
    return fill_factor(gpu, p->a, p->count, p->a_step, p->fp8.a_scales, 1, error) &&
           fill_factor(gpu, p->b, p->count, p->b_step, p->fp8.b_scales, 2, error) &&
           fill(gpu, p->bias, 1, 0, 3, error) && fill(gpu, p->out, p->count, p->out_step, 4, error) &&
           launch(gpu, SAMPLES, row_threads(depth), error, predict_product_kernel, gpu->findings, *p, depth);
}

static __global__ void predict_conv_kernel(Findings *findings, Matrix out, Matrix x, Matrix weight,
                                           Matrix bias, ImageParams image) {
    int64_t pixel = pick(image.out_height, 0) * image.out_width + pick(image.out_width, 1),
            channel = pick(out.cols, 2);
    Terms terms = {0, 0};
    for (int64_t k = threadIdx.x; k < weight.cols; k += blockDim.x) {
        int64_t source = tap_pixel(image, pixel, (int)(k / x.cols));
        if (source >= 0)
            add_term(&terms, (double)load_one(x, source, k % x.cols) * load_one(weight, channel, k));
    }
    double addend = load_one(bias, 0, channel);
    record(findings, pixel * out.stride + channel, terms, addend, fabs(addend), x.type, out.type);
}

bool inspect_prepare_conv(Gpu *gpu, const OpCall *call, Error *error) {
    const Matrix *in = call->in;
    return fill(gpu, in[0], 1, 0, 1, error) && fill(gpu, in[1], 1, 0, 2, error) &&
           fill(gpu, in[2], 1, 0, 3, error) &&
           launch(gpu, SAMPLES, row_threads(in[1].cols), error, predict_conv_kernel, gpu->findings,
                  call->out[0], in[0], in[1], in[2], call->params.image);
}

static bool clear_fault(Gpu *gpu, Error *error) {
    return gpu_clear(gpu, {&gpu->findings->fault, DTYPE_I32, 1, 1, 1}, error);
}

static bool download_fault(Gpu *gpu, uint32_t *fault, Error *error) {
    Device *device = &gpu->device;
    return device->api->download(device, STREAM_COMPUTE, fault, &gpu->findings->fault, sizeof *fault,
                                 error) &&
           device->api->synchronize(device, error);
}

static bool read_fault(Gpu *gpu, bool *none, Error *error) {
    uint32_t fault = 0;
    bool ok = download_fault(gpu, &fault, error);
    *none = fault == 0;
    return ok;
}

// Here and below, the threads that race all write the same value.
static __global__ void compare_kernel(Findings *findings, Matrix out) {
    Sample sample = findings->samples[threadIdx.x];
    if (!(fabs(element(out, sample.offset) - sample.value) <= sample.slack))
        findings->fault = 1;
}

bool inspect_compare(Gpu *gpu, const Matrix *out, bool *right, Error *error) {
    return clear_fault(gpu, error) && launch(gpu, 1, SAMPLES, error, compare_kernel, gpu->findings, *out) &&
           read_fault(gpu, right, error);
}

// Gives each head's first query scores and a log-sum-exp near -100, which noise alone never has. A kernel
// that lets in a key past the last then overflows. A thread takes one head of one row.
static __global__ void lower_scores_kernel(Matrix q, Matrix k, Matrix log_sum_exp, AttentionParams p) {
    const float low_score = -100, key = 8;
    int64_t row = thread_number() / p.heads, head = thread_number() % p.heads,
            col = head * (q.cols / p.heads);
    if (row >= q.rows)
        return;
    if (col < k.cols)
        store_one(k, row, col, key);
    if (row < p.batch) {
        store_one(q, row, col, low_score / key / p.scale);
        store_one(log_sum_exp, row * p.heads + head, 0, low_score);
    }
}

// Samples take turns at two kinds of count: one that ends at half of a tile, where cuDNN has had faults, and
// one that ends anywhere.
enum { KINDS_OF_COUNT = 2 };

DEVICE int64_t trial_key_count(int64_t tokens, int64_t turn) {
    const int64_t half_tile = CUDNN_TILE_TOKENS / 2;
    if (turn % KINDS_OF_COUNT == 1 && tokens > half_tile)
        return (tokens - half_tile - 1) / CUDNN_TILE_TOKENS * CUDNN_TILE_TOKENS + half_tile;
    return tokens == 1 ? 1 : tokens - 1 - (tokens / 8 + 37 * turn) % (tokens - 1);
}

// Sets the counts, and raises v from the last visible key on, so that one key too many or too few shows among
// thousands. A block takes one row.
static __global__ void mask_keys_kernel(Matrix key_counts, Matrix v, int round) {
    const float raised = 8;
    int64_t token = blockIdx.x / key_counts.rows, sample = blockIdx.x % key_counts.rows;
    int64_t count = trial_key_count(v.rows / key_counts.rows, sample + round);
    if (token == 0 && threadIdx.x == 0)
        ((int32_t *)key_counts.data)[sample * key_counts.stride] = (int32_t)count;
    if (token >= count - 1)
        EACH_PACK_OF_ROW(col, v.cols) store(v, blockIdx.x, col, pack_of(raised));
}

int inspect_attention_rounds(const OpCall *call) {
    int64_t samples = attention_key_counts(call).rows;
    return samples ? (int)divide_up(KINDS_OF_COUNT, samples) : 1;
}

bool inspect_prepare_attention(Gpu *gpu, const OpCall *call, int round, Error *error) {
    const Matrix *in = call->in;
    for (int i = 0; i < OP_MAX_INPUTS + OP_MAX_OUTPUTS; i++) {
        Matrix m = i < OP_MAX_INPUTS ? in[i] : call->out[i - OP_MAX_INPUTS];
        if (m.type != DTYPE_I32 && !fill(gpu, m, 1, 0, 1 + i, error))
            return false;
    }
    Matrix key_counts = attention_key_counts(call);
    if (key_counts.rows && !launch_rows(gpu, in[IN_V], error, mask_keys_kernel, key_counts, in[IN_V], round))
        return false;
    const AttentionParams &p = call->params.attention;
    return call->kind == OP_ATTENTION ||
           launch_threads(gpu, in[IN_Q].rows * p.heads, error, lower_scores_kernel, in[IN_Q], in[IN_K],
                          in[IN_LOG_SUM_EXP], p);
}

// One head of one token of one sample.
struct HeadRow {
    int64_t row, first_col;
};

DEVICE double dot_of_heads(const Matrix &x, HeadRow in_x, const Matrix &y, HeadRow in_y, int64_t size) {
    double sum = 0;
    for (int64_t i = 0; i < size; i++)
        sum += (double)load_one(x, in_x.row, in_x.first_col + i) * load_one(y, in_y.row, in_y.first_col + i);
    return sum;
}

// Each term may be rounded to 16 bits, and those errors add up as a root of squares.
static __global__ void predict_attention_kernel(Findings *findings, OpCall call, Matrix key_counts,
                                                int output, int64_t stride) {
    const Matrix *in = call.in;
    const AttentionParams &p = call.params.attention;
    bool forward = call.kind == OP_ATTENTION, of_key = !forward && output != OUT_DQ;
    int64_t tokens = in[IN_Q].rows / p.batch, size = in[IN_Q].cols / p.heads,
            group = in[IN_Q].cols / in[IN_K].cols;
    int64_t heads = of_key ? p.heads / group : p.heads, place = pick(p.batch * heads, 1);
    int64_t sample = place / heads, head = place % heads, feature = pick(size, 2);
    // Half of the keys are picked among the visible ones, so that the last of those is a corner too.
    int64_t count = visible_keys(key_counts, sample, tokens),
            token = pick(of_key && blockIdx.x & 4 ? count : tokens, 0);
    int64_t terms = of_key                      ? (token < count ? group * tokens : 0)
                    : p.causal && token < count ? token + 1
                                                : count;
    double sum = 0, squares = 0, total = 0;
    for (int64_t other = threadIdx.x; other < terms; other += blockDim.x) {
        int64_t query_token = of_key ? other % tokens : token,
                query_head = of_key ? head * group + other / tokens : head;
        if (of_key && p.causal && query_token < token)
            continue;
        HeadRow query = {query_token * p.batch + sample, query_head * size};
        HeadRow key = {(of_key ? token : other) * p.batch + sample, query_head / group * size};
        double score = p.scale * dot_of_heads(in[IN_Q], query, in[IN_K], key, size);
        double weight = exp(
            score - (forward ? 0 : load_one(in[IN_LOG_SUM_EXP], sample * p.heads + query_head, query_token)));
        HeadRow from = of_key ? query : key;
        int64_t col = from.first_col + feature;
        double term;
        if (forward)
            term = load_one(in[IN_V], from.row, col);
        else if (output == OUT_DV)
            term = load_one(in[IN_D_OUT], from.row, col);
        else
            term = p.scale *
                   (of_key ? load_one(in[IN_Q], from.row, col) : load_one(in[IN_K], from.row, col)) *
                   (dot_of_heads(in[IN_D_OUT], query, in[IN_V], key, size) -
                    dot_of_heads(in[IN_D_OUT], query, in[IN_OUT], query, size));
        sum += weight * term;
        squares += weight * term * weight * term;
        total += weight;
    }
    total = forward ? block_sum(total) : 1;
    sum = block_sum(sum) / total;
    double slack = sqrt(block_sum(squares)) / total * 0x1p-5 + fabs(sum) * 0x1p-7 + 0x1p-20;
    if (threadIdx.x == 0)
        findings->samples[blockIdx.x] =
            forward && output == OUT_LOG_SUM_EXP
                ? Sample{place * stride + token, log(total), 0x1p-7}
                : Sample{(token * p.batch + sample) * stride + head * size + feature, sum, slack};
}

bool inspect_compare_attention(Gpu *gpu, const OpCall *call, bool *right, Error *error) {
    int threads = (int)min_i64(BLOCK, round_up(attention_tokens(call), WARP));
    *right = true;
    for (int i = 0; *right && call->out[i].rows; i++)
        if (!launch(gpu, SAMPLES, threads, error, predict_attention_kernel, gpu->findings, *call,
                    attention_key_counts(call), i, call->out[i].stride) ||
            !inspect_compare(gpu, &call->out[i], right, error))
            return false;
    return true;
}

static __global__ void finite_kernel(Findings *findings, Matrix m) {
    int64_t row, col;
    if (!find_pack(m.rows, m.cols, &row, &col))
        return;
    Pack pack = load(m, row, col);
    EACH(i) if (!is_finite(pack.v[i])) findings->fault = 1;
}

bool inspect_finite(Gpu *gpu, const Matrix *m, bool *finite, Error *error) {
    return clear_fault(gpu, error) && launch_packs(gpu, *m, error, finite_kernel, gpu->findings, *m) &&
           read_fault(gpu, finite, error);
}

static __global__ void hash_kernel(Findings *findings, Matrix m) {
    int64_t row, col;
    uint64_t hash = 0;
    if (find_pack(m.rows, m.cols, &row, &col)) {
        Pack pack = load(m, row, col);
        hash = (uint64_t)thread_number();
        EACH(i) hash = random_subkey(hash, __float_as_uint(pack.v[i]));
    }
    uint32_t sum = block_sum((uint32_t)hash);
    if (threadIdx.x == 0)
        atomicAdd(&findings->fault, sum);
}

bool inspect_hash(Gpu *gpu, const Matrix *m, uint32_t *hash, Error *error) {
    return clear_fault(gpu, error) && launch_packs(gpu, *m, error, hash_kernel, gpu->findings, *m) &&
           download_fault(gpu, hash, error);
}

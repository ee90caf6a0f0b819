// The softmax of portable attention, and its gradient. A block takes one query of one head.
#include "kernels/cuda/pack.cuh"

// Scaled and biased. Keys that the query may not see, and the padding, are minus infinity.
DEVICE Pack load_scores(const SoftmaxChunk &c, int64_t head, int64_t query, int64_t col) {
    Pack scores = load(c.scores, blockIdx.x, col);
    int64_t token = c.first_query + query,
            visible = visible_keys(c.key_count, 0, c.causal ? token + 1 : c.tokens);
    int count = pack_count(col, visible);
    EACH(i) scores.v[i] = i < count ? scores.v[i] * c.scale : -INFINITY;
    if (c.bias.rows) {
        const float *bias = (const float *)c.bias.data + head;
        EACH(i) if (i < count) scores.v[i] += bias[(col + i - token + c.tokens - 1) * c.bias.stride];
    }
    return scores;
}

static __global__ void softmax_kernel(SoftmaxChunk c) {
    int64_t row = blockIdx.x, head = row / c.queries * c.head_step, query = row % c.queries;
    float largest = -FLT_MAX, total = 0; // finite, so that a thread with no visible key makes no NaN
    EACH_PACK_OF_ROW(col, c.scores.cols) {
        Pack scores = load_scores(c, head, query, col);
        float before = largest;
        EACH(i) largest = fmaxf(largest, scores.v[i]);
        total *= expf(before - largest);
        EACH(i) total += expf(scores.v[i] - largest);
    }
    float row_largest = block_max(largest);
    total = block_sum(total * expf(largest - row_largest));
    float share = 1 / total;
    EACH_PACK_OF_ROW(col, c.scores.cols) {
        Pack scores = load_scores(c, head, query, col);
        EACH(i) scores.v[i] = expf(scores.v[i] - row_largest) * share;
        store(c.probabilities, row, col, scores);
    }
    if (c.log_sum_exp.rows && threadIdx.x == 0)
        store_one(c.log_sum_exp, head, query, row_largest + logf(total));
}

bool gpu_softmax(Gpu *gpu, const SoftmaxChunk *chunk, Error *error) {
    return launch_rows(gpu, chunk->scores, error, softmax_kernel, *chunk);
}

static __global__ void softmax_backward_kernel(SoftmaxChunk c) {
    int64_t row = blockIdx.x, head = row / c.queries * c.head_step, query = row % c.queries,
            size = c.head_size;
    // The sum over keys of probability times its gradient, which equals out . d_out.
    float expected = 0;
    for (int64_t col = head * size + threadIdx.x; col < (head + 1) * size; col += blockDim.x)
        expected += load_one(c.out, query, col) * load_one(c.d_out, query, col);
    expected = block_sum(expected);
    float log_sum_exp = load_one(c.log_sum_exp, head, query);
    EACH_PACK_OF_ROW(col, c.scores.cols) {
        Pack probabilities = load_scores(c, head, query, col), gradient = load(c.d_probabilities, row, col);
        EACH(i) {
            probabilities.v[i] = expf(probabilities.v[i] - log_sum_exp);
            gradient.v[i] = c.scale * probabilities.v[i] * (gradient.v[i] - expected);
        }
        store(c.probabilities, row, col, probabilities);
        store(c.d_scores, row, col, gradient);
    }
}

bool gpu_softmax_backward(Gpu *gpu, const SoftmaxChunk *chunk, Error *error) {
    return launch_rows(gpu, chunk->scores, error, softmax_backward_kernel, *chunk);
}

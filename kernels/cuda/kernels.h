// The kernels, as the host code sees them. Each call queues work on the compute stream and returns.
#pragma once

#include "kernels/cuda/gpu.h"

typedef bool GpuOp(Gpu *gpu, const OpCall *call, Error *error);
// An op that calls a library. With `warming`, it only chooses and checks its engines, as DeviceApi's warm_up.
typedef bool GpuLibraryOp(Gpu *gpu, const OpCall *call, bool warming, Error *error);

// elementwise.cu
GpuOp gpu_zero, gpu_gated_add, gpu_activation, gpu_activation_backward, gpu_gather, gpu_upsample;
bool gpu_clear(Gpu *gpu, Matrix out, Error *error);
bool gpu_copy(Gpu *gpu, Matrix out, Matrix from, Error *error); // converts
// out = addend? + bias, in each row. out may be addend.
bool gpu_spread_bias(Gpu *gpu, Matrix out, Matrix addend, Matrix bias, Error *error);
// Row r of `patches` receives the 3 x 3 input pixels of output pixel first_pixel + r.
bool gpu_unfold(Gpu *gpu, Matrix patches, Matrix x, ImageParams image, int64_t first_pixel, Error *error);

// norm.cu, rope.cu and group_norm.cu
GpuOp gpu_norm, gpu_norm_backward, gpu_qk_rope, gpu_qk_rope_backward, gpu_qk_weight_backward;
GpuOp gpu_group_moments, gpu_group_norm;

// column_sum.cu
GpuOp gpu_column_sum;
// OP_COLUMN_SUM in one launch, which suits few rows.
bool gpu_join_strips(Gpu *gpu, Matrix out, Matrix sums, bool accumulate, Error *error);

// adapters.cu
GpuOp gpu_dropout, gpu_dora_norm;

// fold.cu. Prepares the operands of gemm_product; without a low-rank term it does nothing.
bool gpu_fill_margins(Gpu *gpu, const OpCall *gemm, Error *error);

// training.cu
GpuOp gpu_squared_error, gpu_squared_error_backward, gpu_gradient_norm;
GpuOp gpu_prodigy_estimate, gpu_prodigy_step, gpu_clip_values, gpu_average, gpu_loss_scale;

// adamw.cu and adafactor.cu
GpuOp gpu_adamw, gpu_adamw8, gpu_adafactor;

// softmax.cu. A chunk is some queries of some heads of one sample. Its score matrices are [heads * queries,
// keys]; the columns from `tokens` on are padding, and come out as zero.
typedef struct {
    int64_t queries, tokens, first_query, head_size;
    int64_t head_step; // the chunk has every head_step-th head of bias, log_sum_exp, out and d_out
    float scale;
    bool causal;
    Matrix scores, probabilities;
    Matrix key_count;   // ? int32 [1, 1]
    Matrix bias;        // ? [2 * tokens - 1, heads]
    Matrix log_sum_exp; // ? [heads, queries]
    // For the backward pass.
    Matrix d_probabilities, d_scores;
    Matrix out, d_out; // [queries, heads * head_size]
} SoftmaxChunk;

bool gpu_softmax(Gpu *gpu, const SoftmaxChunk *chunk, Error *error);
// Recomputes the probabilities, and the gradient for the unscaled scores.
bool gpu_softmax_backward(Gpu *gpu, const SoftmaxChunk *chunk, Error *error);

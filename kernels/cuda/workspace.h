// How the CUDA ops divide their work and their workspace. Everything here is a pure function of shapes, and
// needs neither a GPU nor the toolkit. The ops take the offsets, and totals.h adds them up for the planner.
#pragma once

#include "base/memory.h"
#include "kernels/device.h"

enum { RESERVED_ALIGNMENT = 256 };

// Lays out a workspace: returns the offset of `bytes` more.
static inline int64_t reserve(int64_t *total, int64_t bytes) {
    int64_t offset = *total;
    *total += round_up(bytes, RESERVED_ALIGNMENT);
    return offset;
}

// The portable product starts from the bias plus the old output. In bf16 that would be a second rounding, so
// it then works in an fp32 copy of this many of the output's rows at a time. Else this is 0.
int64_t gemm_sums_rows(const OpCall *call);

// OP_QUANTIZED_GEMM makes `cols` output columns at a time, from weights dequantized into the start of the
// workspace.
typedef struct {
    int64_t cols;
    int64_t sums, sums_rows; // the offset of fp32 [sums_rows, cols], as gemm_sums_rows asks
    int64_t bytes;
} QuantizedLayout;

QuantizedLayout quantized_layout(const OpCall *call);

// OP_INT8_GEMM takes `rows` at a time. Where cuBLASLt multiplies, that gives `cols` of the sums at a time.
typedef struct {
    int64_t rows, cols;
    // Offsets.
    int64_t row_scales; // fp32 [1, n], for the backward product
    int64_t x, steps;   // int8 [rows, depth], and fp32 [rows]
    int64_t transposed; // int8 [cols, depth], for the backward product
    int64_t sums;       // int32 [rows, cols]
    int64_t bytes;
} Int8Layout;

Int8Layout int8_layout(const OpCall *call);

static inline bool int8_has_own_product(const DeviceInfo *info) {
    return info->compute_capability >= 80;
}

// The operands of OP_ATTENTION and OP_ATTENTION_BACKWARD.
enum { IN_Q, IN_K, IN_V, IN_BIAS = 3, IN_OUT = 3, IN_LOG_SUM_EXP, IN_D_OUT };
enum { IN_KEY_COUNTS = IN_BIAS + 1, IN_BACKWARD_KEY_COUNTS = IN_D_OUT + 1 };
enum { OUT_OUT, OUT_LOG_SUM_EXP, OUT_DQ = 0, OUT_DK, OUT_DV };

// From the slowest to the fastest. Each takes all that the next one does, within the same workspace.
typedef enum { ATTENTION_PORTABLE, ATTENTION_OWN, ATTENTION_CUDNN } AttentionEngine;
// The fastest for these shapes and types. The last two also need rows that are aligned to 16 bytes.
AttentionEngine attention_engine(const DeviceInfo *info, const OpCall *call);

static inline int64_t attention_tokens(const OpCall *call) {
    return call->in[IN_Q].rows / call->params.attention.batch;
}

// It may be absent.
static inline Matrix attention_key_counts(const OpCall *call) {
    return call->in[call->kind == OP_ATTENTION ? IN_KEY_COUNTS : IN_BACKWARD_KEY_COUNTS];
}

enum { CUDNN_TILE_TOKENS = 128 };

// On Hopper, cuDNN's backward pass does not mask a last tile of keys that is exactly half full
// (cudnn-frontend PR 628). Those keys are zero, so they add nothing to dq, unless exp(-log_sum_exp) overflows
// and makes it NaN. The reports disagree on which version has the fix. With key counts, the host cannot tell
// where the keys end.
bool cudnn_may_spoil_dq(const DeviceInfo *info, const OpCall *call);

// cuDNN's backward pass takes the batch in equal groups, so that its workspace does not grow with the batch.
typedef struct {
    int64_t samples;                  // in a group
    int64_t row_sums;                 // offset of fp32 [batch * heads, tokens]: out . d_out
    int64_t dq_sum;                   // offset of cuDNN's fp32 [samples * heads * tokens, head_size]
    bool copies_log_sum_exp;          // where not every group's rows of it start at a multiple of 16 bytes
    int64_t log_sum_exp;              // offset of that copy
    int64_t query_counts, key_counts; // offsets of int32 [samples], for cuDNN's padding mask
    int64_t library;                  // offset of cuDNN's own workspace, which takes the rest
    int64_t bytes;
} FusedAttentionLayout;

FusedAttentionLayout fused_attention_layout(const DeviceInfo *info, const OpCall *call);

// Portable attention takes one sample, `heads` key heads, one query head of each, and `queries` queries at a
// time.
typedef struct {
    int64_t tokens, head_size;
    int64_t keys; // tokens, rounded up so that tensor cores can take the products
    int64_t heads, queries;
    // Offsets. In fp32, the probabilities and the score gradient overwrite what they are made from.
    int64_t padded_k, padded_v;    // [keys, all key heads * head_size], where keys > tokens
    int64_t scores, probabilities; // [heads, queries, keys]: fp32, and the operands' type
    int64_t d_probabilities, d_scores;
    int64_t dk_sum, dv_sum; // fp32 [keys, heads * head_size]
    int64_t bytes;
} AttentionLayout;

AttentionLayout attention_layout(const DeviceInfo *info, const OpCall *call);

// cuDNN's descriptor calls pad both sides of an image alike, and count elements in 32 bits.
bool conv_suits_cudnn(const OpCall *call);
// Portable convolution unfolds this many output pixels at a time, each into so many bytes.
int64_t conv_chunk_pixels(const OpCall *call);
int64_t conv_patch_bytes(const OpCall *call);

// Group norm takes the moments of each channel over strips of pixels, then joins them.
typedef struct {
    int64_t strips, strip_pixels;
    int64_t strip_means, strip_squares; // offsets of fp32 [strips, channels]
    int64_t means, inverse_deviations;  // offsets of fp32 [1, channels]
    int64_t bytes;
} GroupNormLayout;

GroupNormLayout group_norm_layout(const OpCall *call);

// These two keep fp32 sums for each strip, of so many tokens or heads. A column sum of one strip keeps none.
enum { COLUMN_SUM_STRIP_TOKENS = 256, QK_STRIP_HEADS = 256 };
int64_t column_sum_strips(const OpCall *call);
int64_t qk_weight_strips(const OpCall *call);

// The gradient norm and Prodigy keep this many parts of each sum, in fp64.
int64_t flat_sum_parts(int64_t elements);

// Adafactor works on tiles, and joins the averages of ADAFACTOR_JOINED rows in a group.
enum { ADAFACTOR_TILE_ROWS = 128, ADAFACTOR_TILE_COLS = 256, ADAFACTOR_JOINED = 256 };
typedef struct {
    int64_t tiles_down, tiles_across, row_groups;
    int lanes;                     // threads along a row of a tile, a power of two
    int64_t row_sums, column_sums; // offsets of fp32 [tiles_across, rows] and [tiles_down, columns]
    int64_t row_totals, squares;   // offsets of an fp32 sum for each group, and for each tile
    int64_t bytes;
} AdafactorLayout;

AdafactorLayout adafactor_layout(const OpCall *call);

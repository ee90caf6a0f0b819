// The builders that models are written with; kernels/ops.h defines the mathematics. Names are relative to
// the graph's scope. A builder with an `into` writes that tensor and returns it; given NO_TENSOR, or having
// no `into`, it makes a new tensor, of the graph's type unless its comment names another. A per-sample
// operand is fp32 [samples, cols], and is broadcast over the tokens.
#pragma once

#include "engine/graph/graph.h"

Tensor graph_gemm(Graph *g, Tensor a, Tensor b, Tensor bias, GemmParams params, Tensor into);

// OP_KRONECKER, for a LoKr.
Tensor graph_kronecker(Graph *g, Tensor x, Tensor w, KroneckerParams params, Tensor into);

// A layer's vector, NAME + suffix, as one row.
Tensor graph_layer_vector(Graph *g, const char *name, const char *suffix, DType type, int64_t length);

// x W^T + b, from NAME.weight and NAME.bias. `into` may be fp32.
Tensor graph_linear(Graph *g, Tensor x, const char *name, int64_t outputs, Tensor into);
// The same without a bias. The second gives the wide type, for a branch's output, which may overflow fp16.
Tensor graph_projection(Graph *g, Tensor x, const char *name, int64_t outputs, Tensor into);
Tensor graph_wide_projection(Graph *g, Tensor x, const char *name, int64_t outputs);
// Several layers on the same input as one product, their outputs side by side.
Tensor graph_joined_linear(Graph *g, Tensor x, const Segment *segments, int count, bool has_bias,
                           Tensor into);

// For a LinearHook: builds the layer as it would be without the hook, but for its `lora`.
void graph_base_linear(Graph *g, const Linear *linear);
// The layer's bias, or NO_TENSOR.
Tensor graph_linear_bias(Graph *g, const Linear *linear, DType type);
// The same, added to y, where the adapter's ops, from number `first_op` on, have written y. The adapter goes
// first because accumulating re-reads y, which is free in the large base GEMM but doubles the time of a
// low-rank one.
void graph_accumulate_base_linear(Graph *g, const Linear *linear, int first_op);
// x weight^T + bias, where `weight` is whole segments of a Linear's weight, quantized or not. `bias` may be
// NO_TENSOR.
Tensor graph_times_weight(Graph *g, Tensor x, Tensor weight, Tensor bias, Tensor into);
// For DoRA, a matrix with the same row L2 norms as such a weight: the weight itself, or if it is quantized,
// its precomputed norms [n, 1].
Tensor graph_same_row_norms(Graph *g, Tensor weight);

// x + gate * y, and x + y, in x's type. `gate` is per-sample, or NO_TENSOR.
Tensor graph_gated_add(Graph *g, Tensor x, Tensor y, Tensor gate, Tensor into);
Tensor graph_add(Graph *g, Tensor x, Tensor y);
Tensor graph_copy(Graph *g, Tensor x, Tensor into);
// scale * x + shift; each is per-sample, or NO_TENSOR.
Tensor graph_scale_and_shift(Graph *g, Tensor x, Tensor scale, Tensor shift, Tensor into);

// f(x) * factor. `factor` may be NO_TENSOR.
Tensor graph_activation(Graph *g, Activation f, Tensor x, Tensor factor, Tensor into);
// SiLU(the first half of the columns) * the second half / 2^halvings. The product is halved before it is
// rounded, so it may exceed fp16's range.
Tensor graph_swiglu(Graph *g, Tensor gate_and_up, int halvings, Tensor into);

// OP_NORM, with a per-sample scale and shift. `shift` may be NO_TENSOR.
Tensor graph_norm(Graph *g, Tensor x, Tensor scale, Tensor shift, NormParams params, Tensor into);
// LayerNorm(x) * (1 + scale) + shift, with per-sample scale and shift.
Tensor graph_modulated_norm(Graph *g, Tensor x, Tensor shift, Tensor scale, float epsilon, Tensor into);
// RMSNorm(x) * scale, with a per-sample scale.
Tensor graph_scaled_rms_norm(Graph *g, Tensor x, Tensor scale, float epsilon, Tensor into);
// With NAME.weight and NAME.bias.
Tensor graph_layer_norm(Graph *g, Tensor x, const char *name, float epsilon);
// With NAME.weight.
Tensor graph_rms_norm(Graph *g, Tensor x, const char *name, float epsilon);
// With 1 + NAME.weight.
Tensor graph_zero_centred_rms_norm(Graph *g, Tensor x, const char *name, float epsilon);

// RMSNorm of each head, then RoPE. `qk` holds q, then k. The norms' weights are Q_NAME.weight and
// K_NAME.weight; if both names are NULL there is no norm. `angles` has a row for each token or for each row
// of `qk`, and that sets params.batch. It may be NO_TENSOR.
Tensor graph_grouped_qk_rope(Graph *g, Tensor qk, const char *q_name, const char *k_name, Tensor angles,
                             RopeParams params, Tensor into);
// The same, given the norms' weights as fp32 [1, head_size].
Tensor graph_weighted_qk_rope(Graph *g, Tensor qk, Tensor q_weight, Tensor k_weight, Tensor angles,
                              RopeParams params, Tensor into);
// The first, with as many heads in k as in q, and adjacent pairs.
Tensor graph_qk_rope(Graph *g, Tensor qk, const char *q_name, const char *k_name, int64_t head_size,
                     Tensor angles, float epsilon, Tensor into);

// OP_ATTENTION's optional inputs. Each may be NO_TENSOR.
typedef struct {
    Tensor bias, key_counts;
} AttentionMask;
#define NO_MASK ((AttentionMask){0})

// k and v may have fewer heads than q. With a bias there is no gradient rule.
Tensor graph_attention(Graph *g, Tensor q, Tensor k, Tensor v, AttentionMask mask, AttentionParams params,
                       Tensor into);

// Rows of `table`, in the table's type. It has no gradient rule.
Tensor graph_gather(Graph *g, Tensor table, Tensor indices);

// Each row's weighted squared error, fp32 [rows, 1].
Tensor graph_squared_error(Graph *g, Tensor prediction, Tensor target, Tensor weight);

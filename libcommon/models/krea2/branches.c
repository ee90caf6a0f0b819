// The attention and the MLP, which Krea 2's text blocks and joint blocks both have.
#include "base/memory.h"
#include "engine/graph/layers.h"
#include "models/krea2/krea2.h"

#include <math.h>

// 1 + w
static Tensor head_norm_weight(const Krea2Stage *s, const char *name, int64_t head_size) {
    Tensor w = graph_layer_vector(s->g, name, ".weight", DTYPE_F32, head_size);
    return graph_add(s->g, tensor_cols(s->ones, 0, head_size), w);
}

Tensor krea2_attention(const Krea2Stage *s, Tensor h) {
    Graph *g = s->g;
    int64_t d = h.cols, head_size = d / s->heads, kv = s->key_heads * head_size;
    Segment layers[] = {{"attn.to_q", d}, {"attn.to_k", kv}, {"attn.to_v", kv}, {"attn.to_gate", d}};
    RopeParams rope = {.head_size = head_size, .query_heads = s->heads, .epsilon = KREA2_EPSILON};
    AttentionParams params = {s->sequences, s->heads, .scale = 1 / sqrtf((float)head_size)};

    // q, k, v, gate = Linear(h)
    h = graph_joined_linear(g, h, layers, COUNT_OF(layers), false, NO_TENSOR); // [n, 2.5d]
    Tensor v = tensor_cols(h, d + kv, kv), gate = tensor_cols(h, d + 2 * kv, d);

    // q, k = RoPE((1 + w) RMSNorm(q)), RoPE((1 + w) RMSNorm(k)), in each head
    Tensor q_weight = head_norm_weight(s, "attn.norm_q", head_size);
    Tensor k_weight = head_norm_weight(s, "attn.norm_k", head_size);
    Tensor qk =
        graph_weighted_qk_rope(g, tensor_cols(h, 0, d + kv), q_weight, k_weight, s->angles, rope, NO_TENSOR);

    // Linear(sigmoid(gate) Attention(q, k, v))
    h = graph_attention(g, tensor_cols(qk, 0, d), tensor_cols(qk, d, kv), v,
                        (AttentionMask){.key_counts = s->key_counts}, params, NO_TENSOR);
    h = graph_activation(g, ACTIVATION_SIGMOID, gate, h, NO_TENSOR);
    return graph_wide_projection(g, h, "attn.to_out.0", d);
}

// Linear(SiLU(gate) up), where gate, up = Linear(h)
Tensor krea2_mlp(const Krea2Stage *s, Tensor h) {
    Segment layers[] = {{"ff.gate", s->mlp_width}, {"ff.up", s->mlp_width}};
    Tensor gate_and_up = graph_joined_linear(s->g, h, layers, COUNT_OF(layers), false, NO_TENSOR);
    return graph_wide_projection(s->g, graph_swiglu(s->g, gate_and_up, 0, NO_TENSOR), "ff.down", h.cols);
}

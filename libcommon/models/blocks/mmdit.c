#include "models/blocks/mmdit.h"

#include "base/memory.h"

#include <math.h>
#include <stdio.h>

typedef struct {
    const char *q, *k, *v, *q_norm, *k_norm, *out;
} AttentionNames;

static const struct {
    const char *modulation, *mlp_in, *mlp_out;
    AttentionNames attention;
} names[STREAMS] = {
    [TXT] = {"norm1_context.linear",
             "ff_context.net.0.proj",
             "ff_context.net.2",
             {"attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj", "attn.norm_added_q",
              "attn.norm_added_k", "attn.to_add_out"}},
    [IMG] = {"norm1.linear",
             "ff.net.0.proj",
             "ff.net.2",
             {"attn.to_q", "attn.to_k", "attn.to_v", "attn.norm_q", "attn.norm_k", "attn.to_out.0"}},
};
static const AttentionNames dual_names = {"attn2.to_q",   "attn2.to_k",   "attn2.to_v",
                                          "attn2.norm_q", "attn2.norm_k", "attn2.to_out.0"};

Mmdit mmdit_start(Graph *g, const TransformerConfig *config, PassShape shape, Tensor modulation) {
    return (Mmdit){g,
                   config,
                   config->width,
                   shape.batch,
                   {shape.text_tokens, image_tokens(shape.width_px, shape.height_px)},
                   .modulation = modulation};
}

Tensor mmdit_joint(const Mmdit *m, DType type, int64_t cols) {
    return graph_tensor(m->g, type, (m->tokens[TXT] + m->tokens[IMG]) * m->batch, cols);
}

static Tensor new_residual(const Mmdit *m) {
    return mmdit_joint(m, graph_wide_type(m->g), m->d);
}

Tensor mmdit_branch_output(const Mmdit *m, Tensor h, const char *name) {
    return graph_linear(m->g, h, name, m->d, graph_tensor(m->g, graph_wide_type(m->g), h.rows, m->d));
}

Tensor mmdit_part(const Mmdit *m, Tensor t, int stream) {
    int64_t rows_a_token = t.rows / (m->tokens[TXT] + m->tokens[IMG]);
    return tensor_rows(t, stream == TXT ? 0 : m->tokens[TXT] * rows_a_token,
                       m->tokens[stream] * rows_a_token);
}

static Tensor next_vector(Mmdit *m) {
    Tensor taken = tensor_cols(m->modulation, 0, m->d);
    m->modulation.col += m->d;
    m->modulation.cols -= m->d;
    return taken;
}

Modulation mmdit_next_modulation(Mmdit *m) {
    Modulation mod;
    mod.shift = next_vector(m);
    mod.scale = next_vector(m);
    mod.gate = next_vector(m);
    return mod;
}

// A stream's last modulation has no gate, and has its scale first.
static Modulation last_modulation(Mmdit *m) {
    Modulation mod = {.scale = next_vector(m)};
    mod.shift = next_vector(m);
    return mod;
}

Tensor mmdit_modulated_norm(const Mmdit *m, Tensor x, Modulation mod) {
    return graph_modulated_norm(m->g, x, mod.shift, mod.scale, MMDIT_EPSILON, NO_TENSOR);
}

Tensor mmdit_attend(const Mmdit *m, Tensor qk, Tensor v) {
    AttentionParams params = {m->batch, m->config->heads, .scale = 1 / sqrtf((float)m->config->head_size)};
    return graph_attention(m->g, tensor_cols(qk, 0, m->d), tensor_cols(qk, m->d, m->d), v, NO_TENSOR, params,
                           NO_TENSOR);
}

// Room for the queries, keys and values of some tokens. Without a norm, qk is a part of qkv.
typedef struct {
    Tensor qkv, qk;
} Heads;

static Heads new_heads(const Mmdit *m, int64_t rows) {
    Tensor qkv = graph_tensor(m->g, graph_type(m->g), rows, 3 * m->d);
    return (Heads){qkv, m->config->has_qk_norm ? graph_tensor(m->g, graph_type(m->g), rows, 2 * m->d)
                                               : tensor_cols(qkv, 0, 2 * m->d)};
}

static void project(const Mmdit *m, Tensor h, const AttentionNames *n, Tensor angles, Heads into) {
    Segment layers[] = {{n->q, m->d}, {n->k, m->d}, {n->v, m->d}};
    graph_joined_linear(m->g, h, layers, COUNT_OF(layers), true, into.qkv);
    if (m->config->has_qk_norm)
        graph_qk_rope(m->g, tensor_cols(into.qkv, 0, 2 * m->d), n->q_norm, n->k_norm, m->config->head_size,
                      angles, MMDIT_EPSILON, into.qk);
}

static Tensor attend(const Mmdit *m, Heads heads) {
    return mmdit_attend(m, heads.qk, tensor_cols(heads.qkv, 2 * m->d, m->d));
}

// SD3.5 Medium's second attention, among the image's tokens alone.
static Tensor dual_attention(const Mmdit *m, Tensor h) {
    Heads heads = new_heads(m, h.rows);
    project(m, h, &dual_names, NO_TENSOR, heads);
    return mmdit_branch_output(m, attend(m, heads), dual_names.out);
}

static Tensor mlp(const Mmdit *m, Tensor h, int stream) {
    h = graph_linear(m->g, h, names[stream].mlp_in, MLP_RATIO * m->d, NO_TENSOR);
    h = graph_activation(m->g, ACTIVATION_GELU_TANH, h, NO_TENSOR, NO_TENSOR);
    return mmdit_branch_output(m, h, names[stream].mlp_out);
}

// Each stream has its own weights and modulation, and only the attention is over both.
//
//     q, k, v = Linear((1 + scale1) LayerNorm(x) + shift1)
//     q, k    = RoPE(RMSNorm(q)), RoPE(RMSNorm(k))                 SD3.5 has no RoPE, and SD3 neither
//     x      += gate1 Linear(Attention(q, k, v))
//     x      += gate2 MLP((1 + scale2) LayerNorm(x) + shift2)
static Tensor double_block(Mmdit *m, Tensor x, bool drop_text, bool dual) {
    Graph *g = m->g;
    Modulation mod1[STREAMS], mod2[STREAMS] = {0};
    Heads heads = new_heads(m, x.rows);
    for (int s = 0; s < STREAMS; s++) {
        bool ends = s == TXT && drop_text;
        mod1[s] = ends ? last_modulation(m) : mmdit_next_modulation(m);
        if (!ends)
            mod2[s] = mmdit_next_modulation(m);
        project(m, mmdit_modulated_norm(m, mmdit_part(m, x, s), mod1[s]), &names[s].attention,
                m->angles.buffer ? mmdit_part(m, m->angles, s) : NO_TENSOR,
                (Heads){mmdit_part(m, heads.qkv, s), mmdit_part(m, heads.qk, s)});
    }
    Tensor attn = attend(m, heads);

    Tensor mid = new_residual(m), out = new_residual(m);
    for (int s = drop_text ? IMG : TXT; s < STREAMS; s++) {
        Tensor y = mmdit_part(m, x, s);
        if (s == IMG && dual) {
            Modulation mod = mmdit_next_modulation(m);
            y = graph_gated_add(g, y, dual_attention(m, mmdit_modulated_norm(m, y, mod)), mod.gate,
                                NO_TENSOR);
        }
        Tensor h = mmdit_branch_output(m, mmdit_part(m, attn, s), names[s].attention.out);
        y = graph_gated_add(g, y, h, mod1[s].gate, mmdit_part(m, mid, s));
        graph_gated_add(g, y, mlp(m, mmdit_modulated_norm(m, y, mod2[s]), s), mod2[s].gate,
                        mmdit_part(m, out, s));
    }
    return out;
}

Tensor mmdit_embed_text(const Mmdit *m) {
    Tensor txt =
        graph_input(m->g, "text", graph_type(m->g), m->tokens[TXT] * m->batch, m->config->text_width);
    Tensor x = new_residual(m);
    graph_scope(m->g, "%s", "");
    graph_linear(m->g, txt, "context_embedder", m->d, mmdit_part(m, x, TXT));
    return x;
}

Tensor mmdit_double_blocks(Mmdit *m, Tensor x, bool drop_text) {
    for (int i = 0; i < m->config->double_blocks; i++) {
        graph_scope(m->g, "transformer_blocks.%d.", i);
        graph_begin_block(m->g);
        x = double_block(m, x, drop_text && i == m->config->double_blocks - 1,
                         m->config->has_dual_attention[i]);
        graph_end_block(m->g);
    }
    return x;
}

Tensor mmdit_final_layer(Mmdit *m, Tensor x) {
    Tensor h = mmdit_modulated_norm(m, mmdit_part(m, x, IMG), last_modulation(m));
    int64_t outputs = m->config->token_width;
    graph_scope(m->g, "%s", "");
    return graph_linear(m->g, h, "proj_out", outputs, graph_tensor(m->g, DTYPE_F32, h.rows, outputs));
}

int mmdit_list_double_blocks(const TransformerConfig *c, bool drop_text, ModulationLayer *layers) {
    int count = 0;
    for (int i = 0; i < c->double_blocks; i++) {
        int vectors[STREAMS] = {
            [TXT] = drop_text && i == c->double_blocks - 1 ? 2 : 6, [IMG] = c->has_dual_attention[i] ? 9 : 6};
        for (int s = 0; s < STREAMS; s++, count++) {
            snprintf(layers[count].module, sizeof layers->module, "transformer_blocks.%d.%s", i,
                     names[s].modulation);
            layers[count].vectors = vectors[s];
        }
    }
    return count;
}

int mmdit_list_final_layer(ModulationLayer *layers) {
    *layers = (ModulationLayer){"norm_out.linear", 2};
    return 1;
}

#include "models/flux.h"

#include "base/memory.h"
#include "engine/layers.h"

#include <math.h>

static const float EPSILON = 1e-6f;
enum { MLP_RATIO = 4 };
// Vectors of the model's width that each modulation layer gives.
enum { STREAM_VECTORS = 6, SINGLE_VECTORS = 3, FINAL_VECTORS = 2 };

// A double block treats text and image alike, with separate weights.
enum { TXT, IMG, STREAMS };
static const struct {
    const char *modulation, *q, *k, *v, *q_norm, *k_norm, *out, *mlp_in, *mlp_out;
} names[STREAMS] = {
    [TXT] = {"norm1_context.linear", "attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj",
             "attn.norm_added_q", "attn.norm_added_k", "attn.to_add_out", "ff_context.net.0.proj",
             "ff_context.net.2"},
    [IMG] = {"norm1.linear", "attn.to_q", "attn.to_k", "attn.to_v", "attn.norm_q", "attn.norm_k",
             "attn.to_out.0", "ff.net.0.proj", "ff.net.2"},
};

typedef struct {
    Graph *g;
    int64_t d;
    FluxShape shape;
    AttentionParams attention;
    Tensor angles;
    Tensor modulation; // the columns that no layer has taken yet
} Flux;

typedef struct {
    Tensor shift, scale, gate;
} Modulation;

static Tensor take_cols(Tensor *rest, int64_t count) {
    Tensor taken = tensor_cols(*rest, 0, count);
    rest->col += count;
    rest->cols -= count;
    return taken;
}

int64_t flux_modulation_width(const FluxConfig *c) {
    return (c->double_blocks * STREAMS * STREAM_VECTORS + c->single_blocks * SINGLE_VECTORS + FINAL_VECTORS) *
           c->width;
}

static Tensor embedder(Graph *g, const char *name, Tensor x, int64_t d) {
    graph_scope(g, "time_text_embed.%s_embedder.", name);
    Tensor hidden = graph_linear(g, x, "linear_1", d, NO_TENSOR);
    hidden = graph_activation(g, ACTIVATION_SILU, hidden, NO_TENSOR, NO_TENSOR);
    return graph_linear(g, hidden, "linear_2", d, graph_tensor(g, DTYPE_F32, x.rows, d));
}

Tensor flux_modulation(Graph *g, const FluxConfig *c, int64_t samples) {
    int64_t d = c->width;
    DType type = graph_type(g);
    Tensor vec = embedder(g, "timestep", graph_input(g, "sigma", type, samples, FLUX_SINUSOID_WIDTH), d);
    if (c->has_guidance)
        vec = graph_add(
            g, vec,
            embedder(g, "guidance", graph_input(g, "guidance", type, samples, FLUX_SINUSOID_WIDTH), d));
    vec = graph_add(g, vec, embedder(g, "text", graph_input(g, "pooled", type, samples, c->pooled_width), d));
    vec = graph_activation(g, ACTIVATION_SILU, vec, NO_TENSOR, NO_TENSOR);

    // In the order in which flux_transformer takes them.
    Tensor all = graph_tensor(g, DTYPE_F32, samples, flux_modulation_width(c)), rest = all;
    for (int i = 0; i < c->double_blocks; i++) {
        graph_scope(g, "transformer_blocks.%d.", i);
        for (int s = 0; s < STREAMS; s++)
            graph_linear(g, vec, names[s].modulation, STREAM_VECTORS * d,
                         take_cols(&rest, STREAM_VECTORS * d));
    }
    for (int i = 0; i < c->single_blocks; i++) {
        graph_scope(g, "single_transformer_blocks.%d.", i);
        graph_linear(g, vec, "norm.linear", SINGLE_VECTORS * d, take_cols(&rest, SINGLE_VECTORS * d));
    }
    graph_scope(g, "norm_out.");
    graph_linear(g, vec, "linear", FINAL_VECTORS * d, rest);
    return all;
}

static Modulation next_modulation(Flux *f) {
    Modulation m;
    m.shift = take_cols(&f->modulation, f->d);
    m.scale = take_cols(&f->modulation, f->d);
    m.gate = take_cols(&f->modulation, f->d);
    return m;
}

// A tensor over the joint sequence: text tokens, then image tokens.
static Tensor joint(const Flux *f, int64_t cols) {
    return graph_tensor(f->g, graph_type(f->g),
                        (f->shape.text_tokens + f->shape.image_tokens) * f->shape.batch, cols);
}

// One stream's rows of anything that spans the joint sequence.
static Tensor part(const Flux *f, Tensor t, int stream) {
    int64_t text_rows = t.rows / (f->shape.text_tokens + f->shape.image_tokens) * f->shape.text_tokens;
    return stream == TXT ? tensor_rows(t, 0, text_rows) : tensor_rows(t, text_rows, t.rows - text_rows);
}

static Tensor attend(const Flux *f, Tensor qk, Tensor v, Tensor into) {
    return graph_attention(f->g, tensor_cols(qk, 0, f->d), tensor_cols(qk, f->d, f->d), v, NO_TENSOR,
                           f->attention, into);
}

static Tensor double_block(Flux *f, Tensor x) {
    Graph *g = f->g;
    int64_t d = f->d;
    Modulation mod1[STREAMS], mod2[STREAMS];
    Tensor qkv = joint(f, 3 * d), qk = joint(f, 2 * d);
    for (int s = 0; s < STREAMS; s++) {
        mod1[s] = next_modulation(f);
        mod2[s] = next_modulation(f);
        Tensor h = graph_modulated_norm(g, part(f, x, s), mod1[s].shift, mod1[s].scale, EPSILON, NO_TENSOR);
        Segment layers[] = {{names[s].q, d}, {names[s].k, d}, {names[s].v, d}};
        h = graph_joined_linear(g, h, layers, COUNT_OF(layers), true, part(f, qkv, s));
        graph_qk_rope(g, tensor_cols(h, 0, 2 * d), names[s].q_norm, names[s].k_norm, part(f, f->angles, s),
                      EPSILON, part(f, qk, s));
    }
    Tensor attn = attend(f, qk, tensor_cols(qkv, 2 * d, d), NO_TENSOR);

    Tensor mid = joint(f, d), out = joint(f, d);
    for (int s = 0; s < STREAMS; s++) {
        Tensor h = graph_linear(g, part(f, attn, s), names[s].out, d, NO_TENSOR);
        Tensor y = graph_gated_add(g, part(f, x, s), h, mod1[s].gate, part(f, mid, s));
        h = graph_modulated_norm(g, y, mod2[s].shift, mod2[s].scale, EPSILON, NO_TENSOR);
        h = graph_linear(g, h, names[s].mlp_in, MLP_RATIO * d, NO_TENSOR);
        h = graph_activation(g, ACTIVATION_GELU_TANH, h, NO_TENSOR, NO_TENSOR);
        h = graph_linear(g, h, names[s].mlp_out, d, NO_TENSOR);
        graph_gated_add(g, y, h, mod2[s].gate, part(f, out, s));
    }
    return out;
}

static Tensor single_block(Flux *f, Tensor x) {
    Graph *g = f->g;
    int64_t d = f->d, mlp = MLP_RATIO * d;
    Modulation mod = next_modulation(f);
    Tensor h = graph_modulated_norm(g, x, mod.shift, mod.scale, EPSILON, NO_TENSOR);
    Segment layers[] = {{"attn.to_q", d}, {"attn.to_k", d}, {"attn.to_v", d}, {"proj_mlp", mlp}};
    h = graph_joined_linear(g, h, layers, COUNT_OF(layers), true, NO_TENSOR);
    Tensor qk = graph_qk_rope(g, tensor_cols(h, 0, 2 * d), "attn.norm_q", "attn.norm_k", f->angles, EPSILON,
                              NO_TENSOR);

    Tensor both = joint(f, d + mlp); // attention, then the MLP's hidden layer
    attend(f, qk, tensor_cols(h, 2 * d, d), tensor_cols(both, 0, d));
    graph_activation(g, ACTIVATION_GELU_TANH, tensor_cols(h, 3 * d, mlp), NO_TENSOR,
                     tensor_cols(both, d, mlp));
    return graph_gated_add(g, x, graph_linear(g, both, "proj_out", d, NO_TENSOR), mod.gate, NO_TENSOR);
}

static Tensor final_layer(Flux *f, Tensor img, int64_t token_width) {
    // Alone among the layers, this one has its scale first.
    Tensor scale = take_cols(&f->modulation, f->d), shift = take_cols(&f->modulation, f->d);
    Tensor h = graph_modulated_norm(f->g, img, shift, scale, EPSILON, NO_TENSOR);
    return graph_linear(f->g, h, "proj_out", token_width,
                        graph_tensor(f->g, DTYPE_F32, img.rows, token_width));
}

static Tensor blocks(Flux *f, Tensor x, const char *name, int64_t count, Tensor (*block)(Flux *, Tensor)) {
    for (int i = 0; i < count; i++) {
        graph_scope(f->g, "%s.%d.", name, i);
        graph_begin_block(f->g);
        x = block(f, x);
        graph_end_block(f->g);
    }
    graph_scope(f->g, "%s", "");
    return x;
}

Tensor flux_transformer(Graph *g, const FluxConfig *c, FluxShape shape) {
    Flux f = {
        .g = g,
        .d = c->width,
        .shape = shape,
        .attention = {.batch = shape.batch, .heads = c->heads, .scale = 1 / sqrtf((float)c->head_size)}};
    f.angles = graph_input(g, "angles", DTYPE_F32, shape.text_tokens + shape.image_tokens, c->head_size);
    f.modulation = graph_input(g, "modulation", DTYPE_F32, shape.batch, flux_modulation_width(c));
    Tensor txt = graph_input(g, "text", graph_type(g), shape.text_tokens * shape.batch, c->text_width);
    Tensor img = graph_input(g, "latents", graph_type(g), shape.image_tokens * shape.batch, c->token_width);

    Tensor x = joint(&f, f.d);
    graph_linear(g, txt, "context_embedder", f.d, part(&f, x, TXT));
    graph_linear(g, img, "x_embedder", f.d, part(&f, x, IMG));
    x = blocks(&f, x, "transformer_blocks", c->double_blocks, double_block);
    x = blocks(&f, x, "single_transformer_blocks", c->single_blocks, single_block);
    return final_layer(&f, part(&f, x, IMG), c->token_width);
}

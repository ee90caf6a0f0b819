// FLUX.1: MMDiT's double blocks, then single blocks that treat all tokens alike.
//
//     t, w     = Sinusoid(1000 sigma), Sinusoid(1000 guidance)           tokens.c
//     vec      = MLP(t) + MLP(w) + MLP(pooled text)                      mmdit.c; schnell has no w
//     x        = [Linear(txt); Linear(img)]                              n tokens of width d = 3072
//     x        = DoubleBlock(x, vec, pe)                                 19 times; pe is in rope.c
//     x        = SingleBlock(x, vec, pe)                                 38 times
//     velocity = Linear((1 + scale) LayerNorm(x's image rows) + shift)
//
// Each shift, scale and gate is a linear layer of SiLU(vec). They come in ready, as `modulation`. Kontext's
// reference follows the image's tokens in img, and is treated as they are.
#include "base/memory.h"
#include "models/blocks/mmdit.h"
#include "models/blocks/rope.h"
#include "models/flux1/flux1.h"
#include "models/tokens.h"

// Attention and the MLP side by side, between two linear layers.
static Tensor single_block(const Mmdit *m, Tensor x) {
    Graph *g = m->g;
    int64_t d = m->d, hidden = m->config->mlp_width;
    Segment linear1[] = {{"attn.to_q", d}, {"attn.to_k", d}, {"attn.to_v", d}, {"proj_mlp", hidden}};
    Modulation mod = mmdit_modulation(m, "norm.linear", 0);

    // q, k, v, mlp = Linear((1 + scale) LayerNorm(x) + shift)
    Tensor h = mmdit_modulated_norm(m, x, mod);                                 // [n, d]
    h = graph_joined_linear(g, h, linear1, COUNT_OF(linear1), true, NO_TENSOR); // [n, 7d]
    Tensor qk = tensor_cols(h, 0, 2 * d), v = tensor_cols(h, 2 * d, d), mlp = tensor_cols(h, 3 * d, hidden);

    // q, k = RoPE(RMSNorm(q)), RoPE(RMSNorm(k)), in each head
    qk = graph_qk_rope(g, qk, "attn.norm_q", "attn.norm_k", m->config->head_size, m->angles, MMDIT_EPSILON,
                       NO_TENSOR);

    // h = [Attention(q, k, v), GELU(mlp)]. Attention has a tensor of its own, so that it can be kept alone.
    h = mmdit_joint(m, graph_type(g), d + hidden); // [n, 5d]
    graph_copy(g, mmdit_attend(m, qk, v), tensor_cols(h, 0, d));
    graph_activation(g, ACTIVATION_GELU_TANH, mlp, NO_TENSOR, tensor_cols(h, d, hidden));

    // x + gate Linear(h)
    return graph_gated_add(g, x, mmdit_branch_output(m, h, "proj_out"), mod.gate, NO_TENSOR); // [n, d]
}

static Tensor velocity(Graph *g, const TransformerConfig *c, PassShape shape,
                       const ModulationLayers *modulation) {
    Mmdit m = mmdit_start(g, c, shape, modulation);
    m.angles = graph_input(g, "positions", DTYPE_F32, m.tokens[TXT] + m.tokens[IMG], c->head_size);
    Tensor img = mmdit_image_input(&m);

    Tensor x = mmdit_embed_text(&m);                                   // [n, d]: the text's rows,
    graph_linear(g, img, "x_embedder", m.d, mmdit_stream(&m, x, IMG)); // and the image's
    for (int i = 0; i < c->double_blocks; i++) {
        graph_scope(g, "transformer_blocks.%d.", i);
        graph_begin_block(g);
        x = mmdit_double_block(&m, x);
        graph_end_block(g);
    }
    for (int i = 0; i < c->single_blocks; i++) {
        graph_scope(g, "single_transformer_blocks.%d.", i);
        graph_begin_block(g);
        x = single_block(&m, x);
        graph_end_block(g);
    }
    return mmdit_final_layer(&m, x); // [image tokens, 64]
}

// The reference is at (1, row, column).
static void fill_layout(const TransformerConfig *c, PassShape shape, const int64_t *text_lengths,
                        const TokenLayout *layout) {
    rope_fill_layout(c, shape, text_lengths, 1, layout);
}

static void list_modulation(const TransformerConfig *c, ModulationLayers *layers) {
    for (int i = 0; i < c->double_blocks; i++)
        mmdit_list_block(layers, i, 6, 6);
    for (int i = 0; i < c->single_blocks; i++)
        modulation_add_layer(layers, 3, "single_transformer_blocks.%d.norm.linear", i);
    modulation_add_layer(layers, 2, FINAL_MODULATION);
}

static bool read_config(const JsonFile *file, TransformerConfig *c, Error *error) {
    c->rope_axes = 3;
    memcpy(c->axis_widths, (int64_t[MAX_ROPE_AXES]){16, 56, 56}, sizeof c->axis_widths);
    c->rope_theta = 10000;
    return mmdit_read_flux_config(file, c, error) &&
           json_file_bool(file, "guidance_embeds", JSON_OPTIONAL, &c->has_guidance, error);
}

#define FLUX1_GRAPHS                                                                                        \
    .class_name = "FluxTransformer2DModel", .read_config = read_config, .conditioning = mmdit_conditioning, \
    .embed_scalar = fill_sinusoid, .list_modulation = list_modulation, .velocity = velocity,                \
    .list_layout = rope_list_layout, .fill_layout = fill_layout, .timestep_law = LAW_DYNAMIC_SHIFT

// Padding that no token attends to changes no prediction, so each text keeps only its own rows.
static const Architecture masked_architecture = {FLUX1_GRAPHS, .least_text_rows = 64};

const Architecture flux1_architecture = {FLUX1_GRAPHS, .for_masked_texts = &masked_architecture};

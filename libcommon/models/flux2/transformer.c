// FLUX.2: FLUX.1's blocks with no biases and with SwiGLU. All blocks of a kind share one modulation layer.
//
//     vec      = MLP(Sinusoid(1000 sigma))
//     x        = [Linear(txt); Linear(img)]                              n tokens of width d = 3072 or 4096
//     x        = DoubleBlock(x, vec, pe)                                 5 or 8 times; pe is in rope.c
//     x        = SingleBlock(x, vec, pe)                                 20 or 24 times
//     velocity = Linear((1 + scale) LayerNorm(x's image rows) + shift)
//
// The text's padding is attended to, as it was in the model's training. References follow the image's tokens
// in img, and are treated as they are.
#include "base/memory.h"
#include "models/blocks/mmdit.h"
#include "models/blocks/rope.h"
#include "models/flux2/flux2.h"
#include "models/supported.h"
#include "models/tokens.h"

#define SHARED_TXT_MODULATION "double_stream_modulation_txt.linear"
#define SHARED_IMG_MODULATION "double_stream_modulation_img.linear"
#define SHARED_SINGLE_MODULATION "single_stream_modulation.linear"

// Attention and the MLP side by side, between two linear layers.
static Tensor single_block(const Mmdit *m, Tensor x, Modulation mod) {
    Graph *g = m->g;
    int64_t d = m->d, hidden = m->config->mlp_width;

    // q, k, v, gate, up = Linear((1 + scale) LayerNorm(x) + shift)
    Tensor h = mmdit_modulated_norm(m, x, mod);                                    // [n, d]
    h = mmdit_linear(m, h, "attn.to_qkv_mlp_proj", 3 * d + 2 * hidden, NO_TENSOR); // [n, 9d]
    Tensor qk = tensor_cols(h, 0, 2 * d), v = tensor_cols(h, 2 * d, d),
           mlp = tensor_cols(h, 3 * d, 2 * hidden);

    // q, k = RoPE(RMSNorm(q)), RoPE(RMSNorm(k)), in each head
    qk = graph_qk_rope(g, qk, "attn.norm_q", "attn.norm_k", m->config->head_size, m->angles, MMDIT_EPSILON,
                       NO_TENSOR);

    // h = [Attention(q, k, v), SiLU(gate) up]. Attention has a tensor of its own, so that it can be kept
    // alone.
    h = mmdit_joint(m, graph_type(g), d + hidden); // [n, 4d]
    graph_copy(g, mmdit_attend(m, qk, v), tensor_cols(h, 0, d));
    graph_swiglu(g, mlp, 0, tensor_cols(h, d, hidden));

    // x + gate Linear(h)
    return graph_gated_add(g, x, mmdit_branch_output(m, h, "attn.to_out"), mod.gate, NO_TENSOR); // [n, d]
}

static Tensor velocity(Graph *g, const TransformerConfig *c, PassShape shape,
                       const ModulationLayers *modulation) {
    static const MlpDesign swiglu = {.is_gated = true,
                                     .layers = {[TXT] = {"ff_context.linear_in", "ff_context.linear_out"},
                                                [IMG] = {"ff.linear_in", "ff.linear_out"}}};
    Mmdit m = mmdit_start(g, c, shape, modulation);
    m.mlp = &swiglu;
    m.angles = graph_input(g, "positions", DTYPE_F32, m.tokens[TXT] + m.tokens[IMG], c->head_size);
    Tensor img = mmdit_image_input(&m);

    Tensor x = mmdit_embed_text(&m);                                    // [n, d]: the text's rows,
    mmdit_linear(&m, img, "x_embedder", m.d, mmdit_stream(&m, x, IMG)); // then the image's
    StreamModulation txt_mod = mmdit_stream_modulation(&m, SHARED_TXT_MODULATION);
    StreamModulation img_mod = mmdit_stream_modulation(&m, SHARED_IMG_MODULATION);
    Modulation single_mod = mmdit_modulation(&m, SHARED_SINGLE_MODULATION, 0);
    for (int i = 0; i < c->double_blocks; i++) {
        graph_scope(g, "transformer_blocks.%d.", i);
        graph_begin_block(g);
        x = mmdit_modulated_block(&m, x, txt_mod, img_mod);
        graph_end_block(g);
    }
    for (int i = 0; i < c->single_blocks; i++) {
        graph_scope(g, "single_transformer_blocks.%d.", i);
        graph_begin_block(g);
        x = single_block(&m, x, single_mod);
        graph_end_block(g);
    }
    return mmdit_final_layer(&m, x); // [image tokens, 128]
}

static Tensor conditioning(Graph *g, const TransformerConfig *c, int64_t samples) {
    graph_scope(g, "time_guidance_embed.timestep_embedder.");
    Tensor vec = mmdit_embedder(g, c, graph_input(g, "sigma", graph_type(g), samples, SINUSOID_WIDTH));
    return graph_activation(g, ACTIVATION_SILU, vec, NO_TENSOR, NO_TENSOR);
}

// Reference k is at (10 (k + 1), row, column, 0).
static void fill_layout(const TransformerConfig *c, PassShape shape, const int64_t *text_lengths,
                        const TokenLayout *layout) {
    rope_fill_layout(c, shape, text_lengths, 10, layout);
}

static void list_modulation(const TransformerConfig *c, ModulationLayers *layers) {
    (void)c;
    modulation_add_layer(layers, 6, SHARED_TXT_MODULATION);
    modulation_add_layer(layers, 6, SHARED_IMG_MODULATION);
    modulation_add_layer(layers, 3, SHARED_SINGLE_MODULATION);
    modulation_add_layer(layers, 2, FINAL_MODULATION);
}

// Black Forest Labs fitted one line for 10 steps and one for 200, and take the second for large pictures.
static double sampling_log_shift(int64_t image_tokens, int64_t steps) {
    double at_10 = 8.73809524e-5 * (double)image_tokens + 1.89833333;
    double at_200 = 0.00016927 * (double)image_tokens + 0.45666666;
    return image_tokens > 4300 ? at_200 : at_200 + (at_200 - at_10) * (double)(steps - 200) / 190;
}

static bool read_config(const JsonFile *file, TransformerConfig *c, Error *error) {
    double mlp_ratio = 3;
    bool has_guidance = true;
    c->rope_axes = 4;
    memcpy(c->axis_widths, (int64_t[]){32, 32, 32, 32}, sizeof c->axis_widths);
    c->rope_theta = 2000;
    if (!json_file_bool(file, "guidance_embeds", JSON_OPTIONAL, &has_guidance, error))
        return false;
    if (has_guidance)
        return fail(
            error,
            "%s describes FLUX.2 dev, with a guidance input, which is not supported; give --model a klein",
            file->path);
    if (!mmdit_read_flux_config(file, c, error) ||
        !json_file_double(file, "mlp_ratio", JSON_OPTIONAL, 1, 16, &mlp_ratio, error) ||
        !config_supports(file, JSON_OPTIONAL,
                         json_pack("{s:i, s:f}", "timestep_guidance_channels", SINUSOID_WIDTH, "eps", 1e-6),
                         error))
        return false;
    c->mlp_width = (int64_t)((double)c->width * mlp_ratio);
    c->has_bias = false;
    return true;
}

const Architecture flux2_architecture = {.class_name = "Flux2Transformer2DModel",
                                         .read_config = read_config,
                                         .conditioning = conditioning,
                                         .embed_scalar = fill_sinusoid,
                                         .list_modulation = list_modulation,
                                         .velocity = velocity,
                                         .list_layout = rope_list_layout,
                                         .fill_layout = fill_layout,

                                         .timestep_law = LAW_DYNAMIC_SHIFT,
                                         .sampling_log_shift = sampling_log_shift};

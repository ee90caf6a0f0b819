// Z-Image: one stream, whose blocks have an RMSNorm before and after each branch. It counts time from the
// noisy end, and predicts latent - noise.
//
//     t        = MLP(Sinusoid(1000 (1 - sigma)))                         256 wide
//     img      = Block([Linear(patches); padding], t, pe)                2 times; pe is in layout.c
//     txt      = Block([Linear(RMSNorm(text)); padding], pe)             2 times, unmodulated
//     x        = Block([img; txt], t, pe)                                30 times; n tokens of width d = 3840
//     velocity = -Linear((1 + scale) LayerNorm(x's patches))
//
// A block's scales and gates are a linear layer of t, and the last scale is one of SiLU(t).
#include "base/memory.h"
#include "engine/graph/layers.h"
#include "models/blocks/rope.h"
#include "models/supported.h"
#include "models/tokens.h"
#include "models/z_image/z_image.h"

#include <math.h>

#define EPSILON 1e-5f
#define FINAL_EPSILON 1e-6f
#define BLOCK_MODULATION "adaLN_modulation.0"
#define FINAL_MODULATION "all_final_layer.2-1.adaLN_modulation.1"
enum { TIME_WIDTH = 256, TIME_MLP_WIDTH = 1024 };

// The SwiGLU's product passes fp16's largest value, so in fp16 it is halved this many times. The RMSNorm
// after its linear layer undoes that.
enum { FP16_HALVINGS = 6 };

// A run of blocks, and what they share.
typedef struct {
    const char *name;
    int64_t blocks;
    const ModulationLayers *modulation; // or NULL
    Tensor angles, key_counts;
} Stage;

typedef struct {
    Graph *g;
    const TransformerConfig *config;
    int64_t d, batch;
} Model;

typedef enum { ATTENTION_BRANCH, MLP_BRANCH } Branch;

// (1 + scale) RMSNorm(x), where the norm's weight and the scale make one vector.
static Tensor branch_input(const Model *m, const Stage *stage, Branch branch, Tensor x, const char *norm) {
    if (!stage->modulation)
        return graph_rms_norm(m->g, x, norm, EPSILON);
    Tensor weight = graph_layer_vector(m->g, norm, ".weight", DTYPE_F32, m->d);
    Tensor scale = modulation_vector(stage->modulation, m->g, BLOCK_MODULATION, 2 * (int)branch);
    scale = graph_scale_and_shift(m->g, scale, weight, weight, graph_tensor(m->g, DTYPE_F32, m->batch, m->d));
    return graph_scaled_rms_norm(m->g, x, scale, EPSILON, NO_TENSOR);
}

// x + tanh(gate) h
static Tensor add_branch(const Model *m, const Stage *stage, Branch branch, Tensor x, Tensor h) {
    if (!stage->modulation)
        return graph_add(m->g, x, h);
    Tensor gate = modulation_vector(stage->modulation, m->g, BLOCK_MODULATION, 2 * (int)branch + 1);
    gate = graph_activation(m->g, ACTIVATION_TANH, gate, NO_TENSOR,
                            graph_tensor(m->g, DTYPE_F32, m->batch, m->d));
    return graph_gated_add(m->g, x, h, gate, NO_TENSOR);
}

static Tensor add_attention(const Model *m, const Stage *stage, Tensor x) {
    Graph *g = m->g;
    int64_t d = m->d, head_size = m->config->head_size;
    Segment layers[] = {{"attention.to_q", d}, {"attention.to_k", d}, {"attention.to_v", d}};
    AttentionParams params = {m->batch, m->config->heads, .scale = 1 / sqrtf((float)head_size)};

    // q, k, v = Linear((1 + scale) RMSNorm(x))
    Tensor h = branch_input(m, stage, ATTENTION_BRANCH, x, "attention_norm1");
    Tensor qkv = graph_joined_linear(g, h, layers, COUNT_OF(layers), false, NO_TENSOR); // [n, 3d]

    // q, k = RoPE(RMSNorm(q)), RoPE(RMSNorm(k)), in each head
    Tensor qk = graph_qk_rope(g, tensor_cols(qkv, 0, 2 * d), "attention.norm_q", "attention.norm_k",
                              head_size, stage->angles, EPSILON, NO_TENSOR);

    // x + tanh(gate) RMSNorm(Linear(Attention(q, k, v)))
    h = graph_attention(g, tensor_cols(qk, 0, d), tensor_cols(qk, d, d), tensor_cols(qkv, 2 * d, d),
                        (AttentionMask){.key_counts = stage->key_counts}, params, NO_TENSOR);
    h = graph_rms_norm(g, graph_wide_projection(g, h, "attention.to_out.0", m->d), "attention_norm2",
                       EPSILON);
    return add_branch(m, stage, ATTENTION_BRANCH, x, h);
}

static Tensor add_mlp(const Model *m, const Stage *stage, Tensor x) {
    Graph *g = m->g;
    int64_t hidden = m->config->mlp_width;
    Segment layers[] = {{"feed_forward.w1", hidden}, {"feed_forward.w3", hidden}};
    int halvings = graph_type(g) == DTYPE_F16 ? FP16_HALVINGS : 0;

    // h = SiLU(gate) up, where gate, up = Linear((1 + scale) RMSNorm(x))
    Tensor h = branch_input(m, stage, MLP_BRANCH, x, "ffn_norm1");
    h = graph_joined_linear(g, h, layers, COUNT_OF(layers), false, NO_TENSOR);
    h = graph_swiglu(g, h, halvings, NO_TENSOR); // [n, 8d / 3]

    // x + tanh(gate) RMSNorm(Linear(h))
    h = graph_rms_norm(g, graph_wide_projection(g, h, "feed_forward.w2", m->d), "ffn_norm2",
                       ldexpf(EPSILON, -2 * halvings));
    return add_branch(m, stage, MLP_BRANCH, x, h);
}

static Tensor run_stage(const Model *m, Stage stage, Tensor x) {
    for (int i = 0; i < stage.blocks; i++) {
        graph_scope(m->g, "%s.%d.", stage.name, i);
        graph_begin_block(m->g);
        x = add_mlp(m, &stage, add_attention(m, &stage, x));
        graph_end_block(m->g);
    }
    graph_scope(m->g, "%s", "");
    return x;
}

static Tensor new_residual(const Model *m, int64_t rows) {
    return graph_tensor(m->g, graph_wide_type(m->g), rows, m->d);
}

static Tensor pad_token(const Model *m, const char *name) {
    return graph_joined_weight(m->g, &(Segment){name, 1}, 1, "", LAYOUT_MATRIX, DTYPE_F32, m->d);
}

// [Linear(patches); x_pad_token]. The token is a weight of every graph, even of one that has no row for it.
static Tensor embed_image(const Model *m, Tensor patches, int64_t rows) {
    Tensor x = new_residual(m, rows), token = pad_token(m, "x_pad_token");
    graph_linear(m->g, patches, "all_x_embedder.2-1", m->d, tensor_rows(x, 0, patches.rows));
    if (rows > patches.rows) {
        Tensor zeros = new_residual(m, rows - patches.rows);
        graph_add_op(m->g, &(Op){OP_ZERO, .out = {zeros}});
        graph_scale_and_shift(m->g, zeros, NO_TENSOR, token, tensor_rows(x, patches.rows, zeros.rows));
    }
    return x;
}

// Linear(RMSNorm(text)) on a text's own rows, and cap_pad_token on the others.
static Tensor embed_text(const Model *m, const ZImageLayout *layout) {
    Graph *g = m->g;
    const TextTensor *states = m->config->text;
    Tensor h = graph_input(g, states->name, graph_wide_type(g), layout->text_rows, states->width);
    h = graph_rms_norm(g, h, "cap_embedder.0", EPSILON);
    h = graph_linear(g, h, "cap_embedder.1", m->d, new_residual(m, h.rows));
    h = graph_scale_and_shift(g, h, layout->is_text, NO_TENSOR, new_residual(m, h.rows));
    return graph_gated_add(g, h, layout->is_padding, pad_token(m, "cap_pad_token"), NO_TENSOR);
}

static Tensor velocity(Graph *g, const TransformerConfig *c, PassShape shape,
                       const ModulationLayers *modulation) {
    Model m = {g, c, c->width, shape.batch};
    ZImageLayout layout = z_image_layout_inputs(g, c, shape);
    int64_t refiners = c->own[Z_IMAGE_REFINER_BLOCKS], image_rows = layout.image_rows,
            text_rows = layout.text_rows;
    Stage image_stage = {"noise_refiner", refiners, modulation, tensor_rows(layout.angles, 0, image_rows),
                         NO_TENSOR};
    Stage text_stage = {"context_refiner", refiners, NULL, tensor_rows(layout.angles, image_rows, text_rows),
                        layout.text_keys};
    Stage joint_stage = {"layers", c->single_blocks, modulation, layout.angles, layout.joint_keys};
    Tensor patches = graph_input(g, "latents", graph_type(g),
                                 image_tokens(shape.width_px, shape.height_px) * shape.batch, c->token_width);

    graph_scope(g, "%s", "");
    Tensor img = run_stage(&m, image_stage, embed_image(&m, patches, image_rows));
    Tensor txt = run_stage(&m, text_stage, embed_text(&m, &layout));
    Tensor x = new_residual(&m, image_rows + text_rows); // [n, d]
    graph_copy(g, img, tensor_rows(x, 0, image_rows));
    graph_copy(g, txt, tensor_rows(x, image_rows, text_rows));
    x = run_stage(&m, joint_stage, x);

    // Linear((1 + scale) LayerNorm(x's patches))
    Tensor scale = modulation_vector(modulation, g, FINAL_MODULATION, 0);
    x = graph_modulated_norm(g, tensor_rows(x, 0, patches.rows), NO_TENSOR, scale, FINAL_EPSILON, NO_TENSOR);
    return graph_linear(g, x, "all_final_layer.2-1.linear", c->token_width,
                        graph_tensor(g, DTYPE_F32, x.rows, c->token_width)); // [image tokens, 64]
}

static void embed_time(float sigma, float *sinusoid) {
    fill_sinusoid(1 - sigma, sinusoid);
}

static Tensor conditioning(Graph *g, const TransformerConfig *c, int64_t samples) {
    graph_scope(g, "t_embedder.mlp.");
    Tensor h = graph_input(g, "sigma", graph_type(g), samples, SINUSOID_WIDTH);
    h = graph_linear(g, h, "0", TIME_MLP_WIDTH, NO_TENSOR);
    h = graph_activation(g, ACTIVATION_SILU, h, NO_TENSOR, NO_TENSOR);
    return graph_linear(g, h, "2", min_i64(c->width, TIME_WIDTH), NO_TENSOR);
}

static void list_modulation(const TransformerConfig *c, ModulationLayers *layers) {
    for (int i = 0; i < c->own[Z_IMAGE_REFINER_BLOCKS]; i++)
        modulation_add_layer(layers, 4, "noise_refiner.%d." BLOCK_MODULATION, i);
    for (int i = 0; i < c->single_blocks; i++)
        modulation_add_layer(layers, 4, "layers.%d." BLOCK_MODULATION, i);
    modulation_add_layer(layers, 1, FINAL_MODULATION)->takes_silu = true;
}

// diffusers looks the angles up in tables of these lengths. The image's place is one past its extended text.
static bool read_position_limits(const JsonFile *file, TransformerConfig *c, Error *error) {
    int64_t lengths[] = {1024, 512, 512};
    bool ok = json_file_ints(file, "axes_lens", JSON_OPTIONAL, 2, 1 << 20, lengths, COUNT_OF(lengths),
                             &(int){0}, error);
    c->most_text_tokens = (lengths[0] - 2) / Z_IMAGE_TOKEN_MULTIPLE * Z_IMAGE_TOKEN_MULTIPLE;
    c->grid = min_i64(lengths[1], lengths[2]);
    return ok;
}

static bool read_config(const JsonFile *file, TransformerConfig *c, Error *error) {
    if (json_is_number(json_object_get(file->root, "siglip_feat_dim")))
        return fail(error,
                    "%s describes Z-Image Omni, with a picture encoder, which is not supported; give --model "
                    "Z-Image or its Turbo",
                    file->path);
    ConfigSize sizes[] = {{"dim", &c->width, 3840, 8, 1 << 16},
                          {"n_heads", &c->heads, 30, 1, 256},
                          {"n_layers", &c->single_blocks, 30, 1, MAX_BLOCKS},
                          {"n_refiner_layers", &c->own[Z_IMAGE_REFINER_BLOCKS], 2, 0, MAX_BLOCKS},
                          {"in_channels", &c->latent_channels, 16, 1, 1024},
                          {0}};
    if (!config_read_sizes(file, sizes, error))
        return false;
    if (c->width % c->heads)
        return fail(error, "%s: n_heads does not divide dim; restore the model's own config", file->path);
    c->head_size = c->width / c->heads;
    c->mlp_width = (int64_t)((double)c->width / 3 * 8);
    c->has_bias = c->has_qk_norm = true;
    c->rope_axes = 3;
    memcpy(c->axis_widths, (int64_t[MAX_ROPE_AXES]){32, 48, 48}, sizeof c->axis_widths);
    c->rope_theta = 256;
    json_t *design =
        json_pack("{s:[i], s:[i], s:I, s:b, s:f, s:f}", "all_patch_size", PATCH, "all_f_patch_size", 1,
                  "n_kv_heads", (json_int_t)c->heads, "qk_norm", true, "norm_eps", 1e-5, "t_scale", 1000.0);
    return config_supports(file, JSON_OPTIONAL, design, error) &&
           rope_read_config(file, "axes_dims", c, error) && read_position_limits(file, c, error);
}

const Architecture z_image_architecture = {.class_name = "ZImageTransformer2DModel",
                                           .read_config = read_config,
                                           .conditioning = conditioning,
                                           .embed_scalar = embed_time,
                                           .list_modulation = list_modulation,
                                           .velocity = velocity,
                                           .velocity_is_negated = true,
                                           .latents_have_channels_last = true,
                                           .velocity_has_channels_last = true,
                                           .list_layout = z_image_list_layout,
                                           .fill_layout = z_image_fill_layout,
                                           .least_text_rows = 2 * (int64_t)Z_IMAGE_TOKEN_MULTIPLE,
                                           .timestep_law = LAW_SHIFT,
                                           .timestep_shift = 2};

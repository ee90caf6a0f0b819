// Krea 2: one stream, with grouped key heads and a gate on attention's output.
//
//     t        = MLP(Sinusoid(1000 sigma))
//     x        = [Linear(patches); Fuse(text)]             n tokens of width d = 6144; text_fusion.c
//     x        = Block(x, Linear(GELU(t)) + table, pe)     28 times, each with its own table
//     velocity = Linear((1 + scale) RMSNorm(x's patches) + shift)
//
// Every norm's weight is 1 + w. The model was trained with its text's padding masked, so that is left out.
#include "base/memory.h"
#include "engine/graph/layers.h"
#include "models/blocks/rope.h"
#include "models/krea2/krea2.h"
#include "models/tokens.h"

// The modulation's vectors are listed under their table's name. A branch has all three, and the final layer
// two.
#define TABLE "scale_shift_table"
enum { SCALE, SHIFT, GATE, BRANCH_VECTORS, BLOCK_VECTORS = 2 * BRANCH_VECTORS, FINAL_VECTORS = GATE };

enum { ONES = SEQUENCE_INPUTS, IDENTITY };

// (1 + scale) RMSNorm(x) + shift, where the scale holds the norm's weight too.
static Tensor modulated_norm(Graph *g, const ModulationLayers *modulation, int first, Tensor x) {
    return graph_norm(g, x, modulation_vector(modulation, g, TABLE, first + SCALE),
                      modulation_vector(modulation, g, TABLE, first + SHIFT),
                      (NormParams){.epsilon = KREA2_EPSILON, .scale_offset = 1}, NO_TENSOR);
}

static Tensor block(const Krea2Stage *s, const ModulationLayers *modulation, Tensor x) {
    Graph *g = s->g;

    // x += gate Attention((1 + scale) RMSNorm(x) + shift)
    Tensor h = krea2_attention(s, modulated_norm(g, modulation, 0, x));
    x = graph_gated_add(g, x, h, modulation_vector(modulation, g, TABLE, GATE), NO_TENSOR);

    // x += gate MLP((1 + scale) RMSNorm(x) + shift)
    h = krea2_mlp(s, modulated_norm(g, modulation, BRANCH_VECTORS, x));
    return graph_gated_add(g, x, h, modulation_vector(modulation, g, TABLE, BRANCH_VECTORS + GATE),
                           NO_TENSOR);
}

static TokenLayout list_layout(const TransformerConfig *c, PassShape shape) {
    int64_t states = c->own[KREA2_TEXT_STATES];
    TokenLayout layout = sequence_list_layout(c, shape, 1);
    layout.inputs[ONES] =
        (LayoutInput){"ones", DTYPE_F32, .count = max_i64(c->head_size, c->own[KREA2_TEXT_WIDTH])};
    layout.inputs[IDENTITY] = (LayoutInput){"identity", DTYPE_F32, .count = states * shape.batch * states};
    return layout;
}

// A patch is at (0, row, column), and all of the text at the origin.
static void fill_layout(const TransformerConfig *c, PassShape shape, const int64_t *text_lengths,
                        const TokenLayout *layout) {
    float *angles = layout->inputs[SEQUENCE_POSITIONS].data;
    angles = rope_fill(c, rope_picture(shape.width_px, shape.height_px), 1, angles);
    rope_fill(c, (RopeGrid){.rows = 1, .cols = shape.text_tokens}, 1, angles);
    sequence_fill_key_counts(shape, text_lengths, layout);
    float *ones = layout->inputs[ONES].data, *identity = layout->inputs[IDENTITY].data;
    for (int64_t i = 0; i < layout->inputs[ONES].count; i++)
        ones[i] = 1;
    for (int64_t i = 0, states = c->own[KREA2_TEXT_STATES]; i < states * shape.batch * states; i++)
        identity[i] = i / states / shape.batch == i % states;
}

static Tensor velocity(Graph *g, const TransformerConfig *c, PassShape shape,
                       const ModulationLayers *modulation) {
    TokenLayout layout = list_layout(c, shape);
    Sequence sequence = sequence_inputs(g, c, shape, &layout);
    int64_t states = c->own[KREA2_TEXT_STATES];
    Krea2Constants constants = {
        token_layout_input(g, &layout.inputs[ONES], layout.inputs[ONES].count),
        graph_input(g, layout.inputs[IDENTITY].name, graph_type(g), states * shape.batch, states)};
    Krea2Stage stage = {g,           c->heads,        c->own[KREA2_KEY_HEADS], c->mlp_width,
                        shape.batch, sequence.angles, sequence.joint_keys,     constants.ones};
    Tensor patches =
        graph_input(g, "latents", graph_type(g), sequence.tokens[IMAGE_TOKENS] * shape.batch, c->token_width);

    Tensor x = sequence_tensor(g, &sequence, graph_wide_type(g), c->width); // [n, d]
    krea2_embed_text(g, c, &sequence, constants, sequence_rows(&sequence, x, TEXT_TOKENS));
    graph_linear(g, patches, "img_in", c->width, sequence_rows(&sequence, x, IMAGE_TOKENS));
    for (int i = 0; i < c->single_blocks; i++) {
        graph_scope(g, "transformer_blocks.%d.", i);
        graph_begin_block(g);
        x = block(&stage, modulation, x);
        graph_end_block(g);
    }
    graph_scope(g, "final_layer.");
    x = modulated_norm(g, modulation, 0, sequence_rows(&sequence, x, IMAGE_TOKENS));
    return graph_linear(g, x, "linear", c->token_width,
                        graph_tensor(g, DTYPE_F32, x.rows, c->token_width)); // [image tokens, 64]
}

static void list_modulation(const TransformerConfig *c, ModulationLayers *layers) {
    for (int i = 0; i < c->single_blocks; i++)
        modulation_add_layer(layers, BLOCK_VECTORS, "transformer_blocks.%d." TABLE, i);
    modulation_add_layer(layers, FINAL_VECTORS, "final_layer." TABLE);
}

// Adds the scope's table to `shared`, which has as many vectors or just one. A scale also takes in the weight
// of its norm, since (1 + scale) (1 + w) = 1 + scale + (w scale + w).
static void add_table(Graph *g, const ModulationLayers *layers, Tensor shared, int vectors,
                      const char *const *norms) {
    int64_t d = layers->vector_width;
    Tensor table = graph_joined_weight(g, &(Segment){TABLE, vectors}, 1, "", LAYOUT_MATRIX, DTYPE_F32, d);
    for (int i = 0; i < vectors; i++) {
        bool is_scale = i % BRANCH_VECTORS == SCALE;
        Tensor into = modulation_vector(layers, g, TABLE, i);
        Tensor sum = graph_scale_and_shift(g, tensor_cols(shared, i * d % shared.cols, d), NO_TENSOR,
                                           tensor_rows(table, i, 1),
                                           is_scale ? graph_tensor(g, DTYPE_F32, into.rows, d) : into);
        if (!is_scale)
            continue;
        Tensor w = graph_layer_vector(g, norms[i / BRANCH_VECTORS], ".weight", DTYPE_F32, d);
        Tensor rest = graph_scale_and_shift(g, sum, w, w, graph_tensor(g, DTYPE_F32, into.rows, d));
        graph_gated_add(g, sum, rest, NO_TENSOR, into);
    }
}

static void modulate(Graph *g, const TransformerConfig *c, const ModulationLayers *layers) {
    int64_t samples = layers->outputs.rows, d = c->width;

    // t = Linear(GELU(Linear(Sinusoid(1000 sigma)))), and shared = Linear(GELU(t))
    graph_scope(g, "%s", "");
    Tensor t = graph_input(g, "sigma", graph_type(g), samples, SINUSOID_WIDTH);
    t = graph_linear(g, t, "time_embed.linear_1", d, NO_TENSOR);
    t = graph_linear(g, graph_activation(g, ACTIVATION_GELU_TANH, t, NO_TENSOR, NO_TENSOR),
                     "time_embed.linear_2", d, graph_tensor(g, DTYPE_F32, samples, d));
    Tensor shared =
        graph_linear(g, graph_activation(g, ACTIVATION_GELU_TANH, t, NO_TENSOR, NO_TENSOR), "time_mod_proj",
                     BLOCK_VECTORS * d, graph_tensor(g, DTYPE_F32, samples, BLOCK_VECTORS * d));
    for (int i = 0; i < c->single_blocks; i++) {
        graph_scope(g, "transformer_blocks.%d.", i);
        add_table(g, layers, shared, BLOCK_VECTORS, (const char *[]){"norm1", "norm2"});
    }
    graph_scope(g, "final_layer.");
    add_table(g, layers, t, FINAL_VECTORS, (const char *[]){"norm"});
}

const Architecture krea2_architecture = {.class_name = "Krea2Transformer2DModel",
                                         .read_config = krea2_read_config,
                                         .modulate = modulate,
                                         .embed_scalar = fill_sinusoid,
                                         .list_modulation = list_modulation,
                                         .velocity = velocity,
                                         .list_layout = list_layout,
                                         .fill_layout = fill_layout,
                                         .least_text_rows = 64,
                                         .timestep_law = LAW_SHIFT,
                                         .timestep_shift = 2.5};

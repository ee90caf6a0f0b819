// FLUX 3: parallel blocks without biases. The image, the references and the text first pass blocks of their
// own, and each of the three has its own modulation throughout.
//
//     t, t0    = MLP(Sinusoid(1000 sigma)), MLP(Sinusoid(0))     a distilled model adds MLP(next sigma) to
//     both img      = Block(Linear(patches), t, pe)                   5 times ref, txt = the same, with t0 x
//     = Block([img; ref; txt], pe)                      28 times; n tokens of width d = 3072 velocity =
//     Linear((1 + scale) LayerNorm(x's patches) + shift)
//
// The text's own padding, to a multiple of 80, is attended to, as it was in the model's training.
#include "base/memory.h"
#include "engine/graph/layers.h"
#include "models/blocks/rope.h"
#include "models/blocks/sequence.h"
#include "models/flux3/flux3.h"
#include "models/tokens.h"

#include <math.h>

#define EPSILON 1e-6f
#define FINAL_MODULATION "norm_out.linear"
enum { SHIFT, SCALE, GATE, BLOCK_VECTORS };

static const struct {
    const char *embedder, *blocks, *early_modulation, *joint_modulation;
} names[TOKEN_STREAMS] = {
    [IMAGE_TOKENS] = {"x_embedders.image", "mode_blocks.image", "early_stream_modulations.image.linear",
                      "single_stream_modulations.image.linear"},
    [REFERENCE_TOKENS] = {"x_embedders.image_cond", "mode_blocks.image_cond",
                          "early_stream_modulations.image_cond.linear",
                          "single_stream_modulations.image_cond.linear"},
    [TEXT_TOKENS] = {"context_embedder", "txt_mode_blocks", "early_stream_modulations.txt.linear",
                     "single_stream_modulations.txt.linear"}};

// Some of a stage's rows, and their modulation.
typedef struct {
    int64_t first_row, rows;
    Tensor shift, scale, gate;
} Span;

// A run of blocks, and what they share.
typedef struct {
    Graph *g;
    const TransformerConfig *config;
    int64_t batch;
    Tensor angles, key_counts;
    Span spans[TOKEN_STREAMS];
    int span_count;
} Stage;

static Tensor rows_of(Tensor t, const Span *span) {
    return tensor_rows(t, span->first_row, span->rows);
}

static void add_span(Stage *s, const ModulationLayers *modulation, const char *layer, int64_t first_row,
                     int64_t rows) {
    s->spans[s->span_count++] = (Span){first_row, rows, modulation_vector(modulation, s->g, layer, SHIFT),
                                       modulation_vector(modulation, s->g, layer, SCALE),
                                       modulation_vector(modulation, s->g, layer, GATE)};
}

static void block(const Stage *s, Tensor x, Tensor into) {
    Graph *g = s->g;
    const TransformerConfig *c = s->config;
    int64_t d = c->width;
    Segment layers[] = {
        {"attn.to_q", d}, {"attn.to_k", d}, {"attn.to_v", d}, {"ff.linear_in", 2 * c->mlp_width}};
    AttentionParams params = {s->batch, c->heads, .scale = 1 / sqrtf((float)c->head_size)};

    // q, k, v, gate, up = Linear((1 + scale) LayerNorm(x) + shift)
    Tensor h = graph_tensor(g, graph_type(g), x.rows, d);
    for (const Span *span = s->spans; span < s->spans + s->span_count; span++)
        graph_modulated_norm(g, rows_of(x, span), span->shift, span->scale, EPSILON, rows_of(h, span));
    h = graph_joined_linear(g, h, layers, COUNT_OF(layers), false, NO_TENSOR); // [n, 9d]

    // q, k = RoPE(RMSNorm(q)), RoPE(RMSNorm(k)), in each head
    Tensor qk = graph_qk_rope(g, tensor_cols(h, 0, 2 * d), "attn.norm_q", "attn.norm_k", c->head_size,
                              s->angles, EPSILON, NO_TENSOR);

    // h = Linear(Attention(q, k, v)) + Linear(SiLU(gate) up)
    Tensor attn = graph_attention(g, tensor_cols(qk, 0, d), tensor_cols(qk, d, d), tensor_cols(h, 2 * d, d),
                                  (AttentionMask){.key_counts = s->key_counts}, params, NO_TENSOR);
    attn = graph_wide_projection(g, attn, "attn.to_out.0", d);
    h = graph_swiglu(g, tensor_cols(h, 3 * d, 2 * c->mlp_width), 0, NO_TENSOR);
    h = graph_add(g, attn, graph_wide_projection(g, h, "ff.linear_out", d));

    // x + gate h. The image's rows are last, to be fused with the next block's first norm.
    for (int i = s->span_count - 1; i >= 0; i--)
        graph_gated_add(g, rows_of(x, &s->spans[i]), rows_of(h, &s->spans[i]), s->spans[i].gate,
                        rows_of(into, &s->spans[i]));
}

// The last block writes `into`, if that is given.
static Tensor run_stage(const Stage *s, const char *name, int64_t blocks, Tensor x, Tensor into) {
    for (int i = 0; i < blocks; i++) {
        graph_scope(s->g, "%s.%d.", name, i);
        graph_begin_block(s->g);
        Tensor next =
            into.buffer && i == blocks - 1 ? into : graph_tensor(s->g, graph_wide_type(s->g), x.rows, x.cols);
        block(s, x, next);
        graph_end_block(s->g);
        x = next;
    }
    graph_scope(s->g, "%s", "");
    return x;
}

static TokenLayout list_layout(const TransformerConfig *c, PassShape shape) {
    return sequence_list_layout(c, shape, 1);
}

// A patch is at (0, row / 2, column / 2, -number), where the image is number 0 and the references follow.
static float *fill_picture(const TransformerConfig *c, int64_t width_px, int64_t height_px, int number,
                           float *angles) {
    RopeGrid grid = rope_picture(width_px, height_px);
    grid.down[1] = grid.across[2] = 0.5;
    grid.origin[3] = -number;
    return rope_fill(c, grid, 1, angles);
}

// Text token i is at (0, 0, 0, i).
static void fill_layout(const TransformerConfig *c, PassShape shape, const int64_t *text_lengths,
                        const TokenLayout *layout) {
    float *angles =
        fill_picture(c, shape.width_px, shape.height_px, 0, layout->inputs[SEQUENCE_POSITIONS].data);
    RopeGrid text = {1, shape.text_tokens, .across = {0, 0, 0, 1}},
             padding = {.rows = 1, .cols = reference_rows(shape) - reference_tokens(&shape.references)};
    if (shape.padded_reference_rows)
        angles = rope_fill(c, text, 1, angles);
    for (int i = 0; i < shape.references.count; i++)
        angles = fill_picture(c, shape.references.sizes[i].width_px, shape.references.sizes[i].height_px,
                              i + 1, angles);
    rope_fill(c, shape.padded_reference_rows ? padding : text, 1, angles);
    sequence_fill_key_counts(shape, text_lengths, layout);
}

static Tensor stream_input(Graph *g, const TransformerConfig *c, TokenStream stream, int64_t rows) {
    if (stream == TEXT_TOKENS)
        return graph_input(g, c->text->name, graph_type(g), rows, c->text->width);
    return graph_input(g, stream == IMAGE_TOKENS ? "latents" : "references", graph_type(g), rows,
                       c->token_width);
}

static Tensor velocity(Graph *g, const TransformerConfig *c, PassShape shape,
                       const ModulationLayers *modulation) {
    TokenLayout layout = list_layout(c, shape);
    Sequence sequence = sequence_inputs(g, c, shape, &layout);
    Stage joint = {g, c, shape.batch, sequence.angles, .key_counts = sequence.joint_keys};
    Tensor x = sequence_tensor(g, &sequence, graph_wide_type(g), c->width); // [n, d]
    graph_scope(g, "%s", "");
    for (TokenStream stream = 0; stream < TOKEN_STREAMS; stream++) {
        int64_t rows = sequence.tokens[stream] * shape.batch;
        if (!rows)
            continue;
        Stage alone = {g, c, shape.batch, sequence_rows(&sequence, sequence.angles, stream),
                       .key_counts = stream == TEXT_TOKENS        ? sequence.text_keys
                                     : stream == REFERENCE_TOKENS ? sequence.reference_keys
                                                                  : NO_TENSOR};
        add_span(&alone, modulation, names[stream].early_modulation, 0, rows);
        add_span(&joint, modulation, names[stream].joint_modulation,
                 sequence_first_token(&sequence, stream) * shape.batch, rows);
        Tensor h =
            graph_wide_projection(g, stream_input(g, c, stream, rows), names[stream].embedder, c->width);
        run_stage(&alone, names[stream].blocks, c->own[FLUX3_STREAM_BLOCKS], h,
                  sequence_rows(&sequence, x, stream));
    }
    x = run_stage(&joint, "single_transformer_blocks", c->single_blocks, x, NO_TENSOR);

    // Linear((1 + scale) LayerNorm(x's patches) + shift), where the scale comes first
    x = graph_modulated_norm(g, sequence_rows(&sequence, x, IMAGE_TOKENS),
                             modulation_vector(modulation, g, FINAL_MODULATION, 1),
                             modulation_vector(modulation, g, FINAL_MODULATION, 0), EPSILON, NO_TENSOR);
    return graph_projection(g, x, "proj_out", c->token_width,
                            graph_tensor(g, DTYPE_F32, x.rows, c->token_width)); // [image tokens, 128]
}

static void list_modulation(const TransformerConfig *c, ModulationLayers *layers) {
    (void)c;
    for (TokenStream stream = 0; stream < TOKEN_STREAMS; stream++) {
        modulation_add_layer(layers, BLOCK_VECTORS, "%s", names[stream].early_modulation);
        modulation_add_layer(layers, BLOCK_VECTORS, "%s", names[stream].joint_modulation);
    }
    modulation_add_layer(layers, 2, FINAL_MODULATION);
}

// SiLU(t + next), where `next` may be NO_TENSOR
static Tensor conditioning(Graph *g, const ModulationLayers *layers, const char *input, Tensor next) {
    Tensor t = modulation_embed_time(g, layers, "timestep_embedder", input);
    return graph_activation(g, ACTIVATION_SILU, next.buffer ? graph_add(g, t, next) : t, NO_TENSOR,
                            NO_TENSOR);
}

static void modulate(Graph *g, const TransformerConfig *c, const ModulationLayers *layers) {
    Tensor next = c->has_next_sigma
                      ? modulation_embed_time(g, layers, "target_timestep_embedder", "next_sigma")
                      : NO_TENSOR;
    Tensor noisy = conditioning(g, layers, "sigma", next),
           clean = conditioning(g, layers, "zero_sigma", next);
    for (TokenStream stream = 0; stream < TOKEN_STREAMS; stream++) {
        const char *stages[] = {names[stream].early_modulation, names[stream].joint_modulation};
        for (int i = 0; i < COUNT_OF(stages); i++)
            graph_projection(g, stream == IMAGE_TOKENS ? noisy : clean, stages[i], BLOCK_VECTORS * c->width,
                             modulation_vectors(layers, g, stages[i]));
    }
    graph_projection(g, noisy, FINAL_MODULATION, 2 * c->width,
                     modulation_vectors(layers, g, FINAL_MODULATION));
}

const Architecture flux3_architecture = {.class_name = "Flux3Transformer2DModel",
                                         .read_config = flux3_read_config,
                                         .modulate = modulate,
                                         .reads_zero_sigma = true,
                                         .embed_scalar = fill_sinusoid,
                                         .list_modulation = list_modulation,
                                         .velocity = velocity,
                                         .list_layout = list_layout,
                                         .fill_layout = fill_layout,
                                         .least_text_rows = 80,
                                         .timestep_law = LAW_SHIFT,
                                         .timestep_shift = 6.93};

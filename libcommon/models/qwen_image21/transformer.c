// Qwen-Image 2.1: one stream, in which the text is causal and never sees the image, while the image sees all.
// All blocks share one modulation, without shifts, and the text takes that of sigma 0.
//
//     t, t0    = MLP(Sinusoid(1000 sigma)), MLP(Sinusoid(0))
//     x        = [Linear(latent pixels); MLP(RMSNorm(text))]     n tokens of width d = 4096
//     x        = Block(x, t, t0, pe)                             32 times
//     velocity = Linear((1 + scale) LayerNorm(x's image rows))
#include "base/memory.h"
#include "engine/graph/layers.h"
#include "models/blocks/rope.h"
#include "models/blocks/sequence.h"
#include "models/qwen_image21/qwen_image21.h"
#include "models/tokens.h"

#include <math.h>

#define EPSILON 1e-6f
#define FINAL_MODULATION "norm_out.linear"

// A stream's modulation is a scale and a gate for each branch.
enum { SCALE, GATE, BRANCH_VECTORS };
typedef enum { ATTENTION_BRANCH, MLP_BRANCH, BRANCHES } Branch;
static const char *const modulation_names[] = {[IMAGE_TOKENS] = "image", [TEXT_TOKENS] = "text"};

typedef struct {
    Graph *g;
    const TransformerConfig *config;
    Sequence sequence;
    Tensor scales[TOKEN_STREAMS][BRANCHES], gates[TOKEN_STREAMS][BRANCHES];
} Model;

static Tensor rows_of(const Model *m, Tensor whole, TokenStream stream) {
    return sequence_rows(&m->sequence, whole, stream);
}

// (1 + scale) LayerNorm(x). The image's is first, to be fused with the add before it.
static Tensor branch_input(const Model *m, Branch branch, Tensor x) {
    Tensor h = sequence_tensor(m->g, &m->sequence, graph_type(m->g), x.cols);
    for (int i = 0; i < 2; i++) {
        TokenStream stream = i ? TEXT_TOKENS : IMAGE_TOKENS;
        graph_modulated_norm(m->g, rows_of(m, x, stream), NO_TENSOR, m->scales[stream][branch], EPSILON,
                             rows_of(m, h, stream));
    }
    return h;
}

// x + tanh(gate) h, where the modulation graph has taken the tanh
static Tensor add_branch(const Model *m, Branch branch, Tensor x, Tensor text, Tensor image) {
    Tensor sum = sequence_tensor(m->g, &m->sequence, graph_wide_type(m->g), x.cols);
    graph_gated_add(m->g, rows_of(m, x, TEXT_TOKENS), text, m->gates[TEXT_TOKENS][branch],
                    rows_of(m, sum, TEXT_TOKENS));
    graph_gated_add(m->g, rows_of(m, x, IMAGE_TOKENS), image, m->gates[IMAGE_TOKENS][branch],
                    rows_of(m, sum, IMAGE_TOKENS));
    return sum;
}

static Tensor attend(const Model *m, Tensor qk, Tensor v, Tensor key_counts, bool causal) {
    const TransformerConfig *c = m->config;
    AttentionParams params = {m->sequence.batch, c->heads, 1 / sqrtf((float)c->head_size), causal};
    return graph_attention(m->g, tensor_cols(qk, 0, c->width), tensor_cols(qk, c->width, c->width), v,
                           (AttentionMask){.key_counts = key_counts}, params, NO_TENSOR);
}

static Tensor add_attention(const Model *m, Tensor x) {
    Graph *g = m->g;
    int64_t d = x.cols;
    Segment layers[] = {{"attn.to_q", d}, {"attn.to_k", d}, {"attn.to_v", d}};

    // q, k, v = Linear((1 + scale) LayerNorm(x))
    Tensor h = branch_input(m, ATTENTION_BRANCH, x);
    h = graph_joined_linear(g, h, layers, COUNT_OF(layers), false, NO_TENSOR); // [n, 3d]
    Tensor v = tensor_cols(h, 2 * d, d);

    // q, k = RoPE(RMSNorm(q)), RoPE(RMSNorm(k)), in each head
    Tensor qk = graph_qk_rope(g, tensor_cols(h, 0, 2 * d), "attn.norm_q", "attn.norm_k", m->config->head_size,
                              m->sequence.angles, EPSILON, NO_TENSOR);

    // Two plain attentions make the mask, so that the large one keeps the fastest kernels. Its few text rows
    // are not used. It comes second, so that its gradients are written and the small one's are added.
    Tensor text = attend(m, rows_of(m, qk, TEXT_TOKENS), rows_of(m, v, TEXT_TOKENS), NO_TENSOR, true);
    Tensor image = rows_of(m, attend(m, qk, v, m->sequence.joint_keys, false), IMAGE_TOKENS);

    // x + tanh(gate) Linear(Attention(q, k, v))
    text = graph_wide_projection(g, text, "attn.to_out.0", d);
    return add_branch(m, ATTENTION_BRANCH, x, text, graph_wide_projection(g, image, "attn.to_out.0", d));
}

// x + tanh(gate) Linear(SiLU(gate) up), where gate, up = Linear((1 + scale) LayerNorm(x))
static Tensor add_mlp(const Model *m, Tensor x) {
    Segment layers[] = {{"img_mlp.gate_layer", m->config->mlp_width}, {"img_mlp.proj", m->config->mlp_width}};
    Tensor h = branch_input(m, MLP_BRANCH, x);
    h = graph_joined_linear(m->g, h, layers, COUNT_OF(layers), false, NO_TENSOR); // [n, 6d]
    h = graph_wide_projection(m->g, graph_swiglu(m->g, h, 0, NO_TENSOR), "img_mlp.out", x.cols);
    return add_branch(m, MLP_BRANCH, x, rows_of(m, h, TEXT_TOKENS), rows_of(m, h, IMAGE_TOKENS));
}

// Linear(GELU(Linear((1 + w) RMSNorm(text))))
static void embed_text(Graph *g, const TransformerConfig *c, Tensor into) {
    Tensor h = graph_input(g, c->text->name, graph_wide_type(g), into.rows, c->text->width);
    h = graph_zero_centred_rms_norm(g, h, "txt_in.text_norm", EPSILON);
    h = graph_projection(g, h, "txt_in.in_layer", c->width, NO_TENSOR);
    h = graph_activation(g, ACTIVATION_GELU_TANH, h, NO_TENSOR, NO_TENSOR);
    graph_projection(g, h, "txt_in.out_layer", c->width, into);
}

static TokenLayout list_layout(const TransformerConfig *c, PassShape shape) {
    return sequence_list_layout(c, shape, shape.batch);
}

// Text token i is at (i, i, i). The image's first position is its text's length, and its rows and columns
// are counted from its centre. diffusers takes the length of a batch's longest text, so there a sample's
// result depends on the others; here it is always that of a batch of one.
static void fill_layout(const TransformerConfig *c, PassShape shape, const int64_t *text_lengths,
                        const TokenLayout *layout) {
    RopeGrid image = rope_picture(shape.width_px, shape.height_px);
    image.origin[1] = (double)-divide_up(image.rows, 2);
    image.origin[2] = (double)-divide_up(image.cols, 2);
    for (int64_t sample = 0; sample < shape.batch; sample++) {
        image.origin[0] = (double)text_lengths[sample];
        float *angles = (float *)layout->inputs[SEQUENCE_POSITIONS].data + sample * c->head_size;
        angles = rope_fill(c, image, shape.batch, angles);
        rope_fill(c, (RopeGrid){1, shape.text_tokens, .across = {1, 1, 1}}, shape.batch, angles);
    }
    sequence_fill_key_counts(shape, text_lengths, layout);
}

static Tensor velocity(Graph *g, const TransformerConfig *c, PassShape shape,
                       const ModulationLayers *modulation) {
    TokenLayout layout = list_layout(c, shape);
    Model m = {g, c, .sequence = sequence_inputs(g, c, shape, &layout)};
    graph_scope(g, "%s", "");
    for (TokenStream stream = 0; stream < TOKEN_STREAMS; stream++) {
        for (int branch = 0; modulation_names[stream] && branch < BRANCHES; branch++) {
            int first = branch * BRANCH_VECTORS;
            m.scales[stream][branch] =
                modulation_vector(modulation, g, modulation_names[stream], first + SCALE);
            m.gates[stream][branch] =
                modulation_vector(modulation, g, modulation_names[stream], first + GATE);
        }
    }
    Tensor x = sequence_tensor(g, &m.sequence, graph_wide_type(g), c->width); // [n, d]
    Tensor image = rows_of(&m, x, IMAGE_TOKENS);
    embed_text(g, c, rows_of(&m, x, TEXT_TOKENS));
    graph_projection(g, graph_input(g, "latents", graph_type(g), image.rows, c->token_width), "img_in",
                     c->width, image);
    for (int i = 0; i < c->single_blocks; i++) {
        graph_scope(g, "transformer_blocks.%d.", i);
        graph_begin_block(g);
        x = add_mlp(&m, add_attention(&m, x));
        graph_end_block(g);
    }

    // Linear((1 + scale) LayerNorm(x's image rows))
    graph_scope(g, "%s", "");
    x = graph_modulated_norm(g, rows_of(&m, x, IMAGE_TOKENS), NO_TENSOR,
                             modulation_vector(modulation, g, FINAL_MODULATION, 0), EPSILON, NO_TENSOR);
    return graph_projection(g, x, "proj_out", c->token_width,
                            graph_tensor(g, DTYPE_F32, x.rows, c->token_width)); // [image tokens, 64]
}

static void list_modulation(const TransformerConfig *c, ModulationLayers *layers) {
    (void)c;
    modulation_add_layer(layers, BRANCHES * BRANCH_VECTORS, "%s", modulation_names[IMAGE_TOKENS]);
    modulation_add_layer(layers, BRANCHES * BRANCH_VECTORS, "%s", modulation_names[TEXT_TOKENS]);
    modulation_add_layer(layers, 1, FINAL_MODULATION);
}

// scale, gate = Linear(SiLU(t)) for each branch, and then the gates' tanh. Returns SiLU(t).
static Tensor modulate_stream(Graph *g, const ModulationLayers *layers, TokenStream stream,
                              const char *input) {
    int64_t d = layers->vector_width;
    Tensor t = modulation_embed_time(g, layers, "time_text_embed.timestep_embedder", input);
    t = graph_activation(g, ACTIVATION_SILU, t, NO_TENSOR, NO_TENSOR);
    Tensor into = modulation_vectors(layers, g, modulation_names[stream]);
    Tensor h =
        graph_projection(g, t, "modulation.1", into.cols, graph_tensor(g, DTYPE_F32, t.rows, into.cols));
    for (int64_t col = 0; col < h.cols; col += BRANCH_VECTORS * d) {
        graph_copy(g, tensor_cols(h, col, d), tensor_cols(into, col, d));
        graph_activation(g, ACTIVATION_TANH, tensor_cols(h, col + d, d), NO_TENSOR,
                         tensor_cols(into, col + d, d));
    }
    return t;
}

static void modulate(Graph *g, const TransformerConfig *c, const ModulationLayers *layers) {
    modulate_stream(g, layers, TEXT_TOKENS, "zero_sigma");
    Tensor t = modulate_stream(g, layers, IMAGE_TOKENS, "sigma");
    graph_projection(g, t, FINAL_MODULATION, c->width, modulation_vectors(layers, g, FINAL_MODULATION));
}

const Architecture qwen_image21_architecture = {.class_name = "QwenImage21Transformer2DModel",
                                                .read_config = qwen_image21_read_config,
                                                .modulate = modulate,
                                                .reads_zero_sigma = true,
                                                .embed_scalar = fill_sinusoid,
                                                .list_modulation = list_modulation,
                                                .velocity = velocity,
                                                .token_is_latent_pixel = true,
                                                .side_multiple_px = 32,
                                                .list_layout = list_layout,
                                                .fill_layout = fill_layout,
                                                .least_text_rows = 64,
                                                .timestep_law = LAW_SHIFT,
                                                .timestep_shift = 2};

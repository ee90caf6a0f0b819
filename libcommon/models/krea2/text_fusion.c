// Krea 2 takes twelve of the language model's states for each token, and fuses them itself.
//
//     x = Block(x)                           2 times, across the states of each token
//     x = the sum of w[s] x[s]               the projector
//     x = Block(x)                           2 times, across the tokens
//     x = Linear(GELU(Linear(RMSNorm(x))))
#include "engine/graph/layers.h"
#include "models/krea2/krea2.h"

static Tensor run_blocks(const Krea2Stage *s, const char *name, int64_t blocks, Tensor x) {
    Graph *g = s->g;
    for (int i = 0; i < blocks; i++) {
        graph_scope(g, "text_fusion.%s.%d.", name, i);
        graph_begin_block(g);
        x = graph_add(g, x, krea2_attention(s, graph_zero_centred_rms_norm(g, x, "norm1", KREA2_EPSILON)));
        x = graph_add(g, x, krea2_mlp(s, graph_zero_centred_rms_norm(g, x, "norm2", KREA2_EPSILON)));
        graph_end_block(g);
    }
    return x;
}

// From [token, state * feature] to [state, token, feature], where each token is a sequence of its states.
static Tensor stack_states(Graph *g, Tensor text, int64_t states) {
    int64_t width = text.cols / states;
    Tensor x = graph_tensor(g, graph_wide_type(g), states * text.rows, width);
    for (int64_t state = 0; state < states; state++)
        graph_copy(g, tensor_cols(text, state * width, width), tensor_rows(x, state * text.rows, text.rows));
    return x;
}

// The projector is a linear layer along the rows. Its weights are found by giving it the identity, so an
// adapter on it counts too.
static Tensor merge_states(Graph *g, Tensor x, Krea2Constants constants) {
    int64_t states = constants.identity.cols, batch = constants.identity.rows / states,
            rows = x.rows / states;
    graph_scope(g, "text_fusion.");
    Tensor w = graph_joined_linear(g, constants.identity, &(Segment){"projector", 1}, 1, false,
                                   graph_tensor(g, DTYPE_F32, states * batch, 1));
    w = graph_gemm(g, w, tensor_cols(constants.ones, 0, x.cols), NO_TENSOR, (GemmParams){.alpha = 1},
                   graph_tensor(g, DTYPE_F32, w.rows, x.cols));
    Tensor sum = NO_TENSOR;
    for (int64_t state = 0; state < states; state++)
        sum = graph_gated_add(g, sum, tensor_rows(x, state * rows, rows),
                              tensor_rows(w, state * batch, batch), graph_tensor(g, DTYPE_F32, rows, x.cols));
    return sum;
}

void krea2_embed_text(Graph *g, const TransformerConfig *c, const Sequence *sequence,
                      Krea2Constants constants, Tensor into) {
    Tensor text = graph_input(g, c->text->name, graph_wide_type(g), into.rows, c->text->width);
    Krea2Stage across_states = {g,
                                c->own[KREA2_TEXT_HEADS],
                                c->own[KREA2_TEXT_KEY_HEADS],
                                c->own[KREA2_TEXT_MLP_WIDTH],
                                .sequences = text.rows,
                                .ones = constants.ones};
    Krea2Stage across_tokens = across_states;
    across_tokens.sequences = sequence->batch;
    across_tokens.key_counts = sequence->text_keys;

    Tensor x = stack_states(g, text, c->own[KREA2_TEXT_STATES]);
    x = run_blocks(&across_states, "layerwise_blocks", c->own[KREA2_LAYERWISE_BLOCKS], x);
    x = run_blocks(&across_tokens, "refiner_blocks", c->own[KREA2_REFINER_BLOCKS],
                   merge_states(g, x, constants));
    graph_scope(g, "txt_in.");
    x = graph_linear(g, graph_zero_centred_rms_norm(g, x, "norm", KREA2_EPSILON), "linear_1", c->width,
                     NO_TENSOR);
    graph_linear(g, graph_activation(g, ACTIVATION_GELU_TANH, x, NO_TENSOR, NO_TENSOR), "linear_2", c->width,
                 into);
    graph_scope(g, "%s", "");
}

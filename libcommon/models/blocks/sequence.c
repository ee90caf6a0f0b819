#include "models/blocks/sequence.h"

static int64_t picture_tokens(PassShape shape) {
    return image_tokens(shape.width_px, shape.height_px) + reference_rows(shape);
}

TokenLayout sequence_list_layout(const TransformerConfig *c, PassShape shape, int64_t position_samples) {
    int64_t rows = (picture_tokens(shape) + shape.text_tokens) * position_samples;
    return (TokenLayout){{[SEQUENCE_POSITIONS] = {"positions", DTYPE_F32, .count = rows * c->head_size},
                          [SEQUENCE_KEY_COUNTS] = {"key_counts", DTYPE_I32, .count = 2 * shape.batch}}};
}

void sequence_fill_key_counts(PassShape shape, const int64_t *text_lengths, const TokenLayout *layout) {
    int32_t *counts = layout->inputs[SEQUENCE_KEY_COUNTS].data;
    int64_t references = reference_tokens(&shape.references);
    for (int64_t sample = 0; sample < shape.batch; sample++) {
        counts[sample] = (int32_t)(shape.padded_reference_rows ? references : text_lengths[sample]);
        counts[shape.batch + sample] =
            (int32_t)(image_tokens(shape.width_px, shape.height_px) + references + text_lengths[sample]);
    }
}

Sequence sequence_inputs(Graph *g, const TransformerConfig *c, PassShape shape, const TokenLayout *layout) {
    Tensor angles = token_layout_input(g, &layout->inputs[SEQUENCE_POSITIONS], c->head_size);
    Tensor counts = token_layout_input(g, &layout->inputs[SEQUENCE_KEY_COUNTS], 1);
    Tensor last_keys = tensor_rows(counts, 0, shape.batch);
    bool ends_with_references = shape.padded_reference_rows > 0;
    return (Sequence){shape.batch,
                      {[IMAGE_TOKENS] = image_tokens(shape.width_px, shape.height_px),
                       [REFERENCE_TOKENS] = reference_rows(shape),
                       [TEXT_TOKENS] = shape.text_tokens},
                      picture_tokens(shape) + shape.text_tokens,
                      angles,
                      ends_with_references ? NO_TENSOR : last_keys,
                      ends_with_references ? last_keys : NO_TENSOR,
                      tensor_rows(counts, shape.batch, shape.batch),
                      ends_with_references};
}

int64_t sequence_first_token(const Sequence *s, TokenStream stream) {
    TokenStream last = s->ends_with_references ? REFERENCE_TOKENS : TEXT_TOKENS;
    return stream == IMAGE_TOKENS ? 0
           : stream == last       ? s->all_tokens - s->tokens[last]
                                  : s->tokens[IMAGE_TOKENS];
}

Tensor sequence_tensor(Graph *g, const Sequence *s, DType type, int64_t cols) {
    return graph_tensor(g, type, s->all_tokens * s->batch, cols);
}

Tensor sequence_rows(const Sequence *s, Tensor whole, TokenStream stream) {
    int64_t rows_per_token = whole.rows / s->all_tokens, first = sequence_first_token(s, stream);
    return tensor_rows(whole, first * rows_per_token, s->tokens[stream] * rows_per_token);
}

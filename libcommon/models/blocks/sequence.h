// The joint sequence of a family whose texts keep their own lengths: the image's tokens, the references', and
// then the text's. Positions come from RoPE, so the order is free, and this one puts the padding that evens
// out a batch last, where a count of keys masks it. So padded references come after the text.
#pragma once

#include "models/layout.h"

// Places in the TokenLayout. A family's own inputs follow.
enum { SEQUENCE_POSITIONS, SEQUENCE_KEY_COUNTS, SEQUENCE_INPUTS };

// `position_samples` is 1 where the samples share their positions, and otherwise the batch.
TokenLayout sequence_list_layout(const TransformerConfig *config, PassShape shape, int64_t position_samples);
void sequence_fill_key_counts(PassShape shape, const int64_t *text_lengths, const TokenLayout *layout);

typedef enum { IMAGE_TOKENS, REFERENCE_TOKENS, TEXT_TOKENS, TOKEN_STREAMS } TokenStream;

// The layout's inputs, in a graph.
typedef struct {
    int64_t batch, tokens[TOKEN_STREAMS], all_tokens;
    Tensor angles;
    Tensor text_keys, reference_keys,
        joint_keys; // each sample's count; NO_TENSOR for a stream with no padding
    bool ends_with_references;
} Sequence;

Sequence sequence_inputs(Graph *g, const TransformerConfig *config, PassShape shape,
                         const TokenLayout *layout);

// The tokens that come before this stream's.
int64_t sequence_first_token(const Sequence *sequence, TokenStream stream);

// A new tensor over the whole sequence, and one stream's rows of such a tensor or of the angles.
Tensor sequence_tensor(Graph *g, const Sequence *sequence, DType type, int64_t cols);
Tensor sequence_rows(const Sequence *sequence, Tensor whole, TokenStream stream);

// The inputs of a velocity graph that say where its tokens are: their positions, and which of them are
// padding. They follow from the pass's shape and its texts' lengths, and only the family knows what they
// mean.
#pragma once

#include "models/transformer.h"

typedef struct {
    const char *name;
    DType type;
    int64_t count;
    void *data;
} LayoutInput;

enum { MAX_LAYOUT_INPUTS = 4 };

struct TokenLayout {
    LayoutInput inputs[MAX_LAYOUT_INPUTS + 1]; // ends with a NULL name
};

// Declares it in a graph, as a matrix of this width.
static inline Tensor token_layout_input(Graph *g, const LayoutInput *input, int64_t cols) {
    return graph_input(g, input->name, input->type, input->count / cols, cols);
}

TokenLayout token_layout_create(const TransformerConfig *config, PassShape shape);
void token_layout_release(TokenLayout *layout); // accepts a zeroed one
int64_t token_layout_bytes(const TransformerConfig *config, PassShape shape);

// `text_lengths` has the rows of each sample's text record.
void token_layout_fill(const TokenLayout *layout, const TransformerConfig *config, PassShape shape,
                       const int64_t *text_lengths);

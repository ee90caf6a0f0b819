#include "models/layout.h"

#include "base/memory.h"

TokenLayout token_layout_create(const TransformerConfig *config, PassShape shape) {
    TokenLayout layout = config->architecture->list_layout(config, shape);
    for (LayoutInput *input = layout.inputs; input->name; input++)
        input->data = NEW(char, (input->count * dtype_bytes(input->type)));
    return layout;
}

void token_layout_release(TokenLayout *layout) {
    for (LayoutInput *input = layout->inputs; input->name; input++)
        free(input->data);
    *layout = (TokenLayout){0};
}

int64_t token_layout_bytes(const TransformerConfig *config, PassShape shape) {
    TokenLayout layout = config->architecture->list_layout(config, shape);
    int64_t bytes = 0;
    for (const LayoutInput *input = layout.inputs; input->name; input++)
        bytes += input->count * dtype_bytes(input->type);
    return bytes;
}

void token_layout_fill(const TokenLayout *layout, const TransformerConfig *config, PassShape shape,
                       const int64_t *text_lengths) {
    config->architecture->fill_layout(config, shape, text_lengths, layout);
}

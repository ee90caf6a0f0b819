#include "adapters/assistant.h"

#include "base/memory.h"

// Fills `layers` with the one for each segment, or NULL, and returns how many it found.
static int find_layers(const Assistant *assistant, const Graph *g, const Linear *linear,
                       AssistantLayer **layers) {
    int found = 0;
    for (int i = 0; assistant && i < linear->count; i++) {
        AUTO_FREE char *module = string_format("%s%s", graph_scope_name(g), linear->segments[i].name);
        for (int j = 0; j < assistant->layer_count; j++) {
            AssistantLayer *layer = &assistant->layers[j];
            if (layer->inputs == linear->x.cols && layer->outputs == linear->segments[i].rows &&
                !strcmp(layer->module, module))
                layers[i] = layer;
        }
        found += layers[i] != NULL;
    }
    return found;
}

// Writes or adds scale * x A^T B^T to the columns of y of each segment that has a layer.
static void add_terms(Graph *g, const Linear *linear, AssistantLayer *const *layers, bool accumulate) {
    // downs = x A^T, with the segments' A matrices stacked, so that x is read once
    Segment ranks[WEIGHT_MAX_PARTS];
    int count = 0;
    for (int i = 0; i < linear->count; i++)
        if (layers[i])
            ranks[count++] = (Segment){linear->segments[i].name, layers[i]->rank};
    Tensor a = graph_weight_from(g, ASSISTANT_COMPONENT, ranks, count, ASSISTANT_A, linear->x.cols);
    Tensor downs =
        graph_gemm(g, linear->x, a, NO_TENSOR, (GemmParams){.transpose_b = true, .alpha = 1}, NO_TENSOR);
    for (int64_t i = 0, first = 0, first_rank = 0; i < linear->count; first += linear->segments[i++].rows) {
        AssistantLayer *layer = layers[i];
        if (!layer)
            continue;
        // y += scale * down B^T
        Tensor b =
            graph_weight_from(g, ASSISTANT_COMPONENT, &linear->segments[i], 1, ASSISTANT_B, layer->b_columns);
        graph_gemm(g, tensor_cols(downs, first_rank, layer->rank),
                   tensor_cols(b, layer->first_column, layer->rank), NO_TENSOR,
                   (GemmParams){.transpose_b = true, .accumulate = accumulate, .alpha = layer->scale},
                   tensor_cols(linear->y, first, layer->outputs));
        first_rank += layer->rank;
        layer->is_used = true;
    }
}

// Where it covers all of y, it goes first: see graph_accumulate_base_linear.
void assistant_base_linear(const Assistant *assistant, Graph *g, const Linear *linear) {
    AssistantLayer *layers[WEIGHT_MAX_PARTS] = {0};
    int found = find_layers(assistant, g, linear, layers);
    if (found == linear->count) {
        int first_op = graph_op_count(g);
        add_terms(g, linear, layers, false);
        graph_accumulate_base_linear(g, linear, first_op);
    } else {
        graph_base_linear(g, linear);
        if (found)
            add_terms(g, linear, layers, true);
    }
}

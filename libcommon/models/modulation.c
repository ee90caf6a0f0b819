#include "models/modulation.h"

#include "base/memory.h"
#include "engine/graph/layers.h"

#include <assert.h>
#include <stdio.h>

ModulationLayer *modulation_add_layer(ModulationLayers *layers, int vectors, const char *name_format, ...) {
    ModulationLayer layer = {.first_col = layers->cols, .cols = vectors * layers->vector_width};
    va_list arguments;
    va_start(arguments, name_format);
    vsnprintf(layer.name, sizeof layer.name, name_format, arguments);
    va_end(arguments);
    APPEND(layers->items, layers->count, layer);
    layers->cols += layer.cols;
    return &layers->items[layers->count - 1];
}

Tensor modulation_vectors(const ModulationLayers *layers, const Graph *g, const char *layer) {
    AUTO_FREE char *name = string_format("%s%s", graph_scope_name(g), layer);
    const ModulationLayer *found = layers->items;
    while (strcmp(found->name, name) != 0) {
        found++;
        assert(found < layers->items + layers->count);
    }
    return tensor_cols(layers->outputs, found->first_col, found->cols);
}

Tensor modulation_vector(const ModulationLayers *layers, const Graph *g, const char *layer, int index) {
    return tensor_cols(modulation_vectors(layers, g, layer), index * layers->vector_width,
                       layers->vector_width);
}

Tensor modulation_embed_time(Graph *g, const ModulationLayers *layers, const char *embedder,
                             const char *input) {
    int64_t width = layers->vector_width;
    graph_scope(g, "%s.", embedder);
    Tensor h = graph_input(g, input, graph_type(g), layers->outputs.rows, SINUSOID_WIDTH);
    h = graph_projection(g, h, "linear_1", width, NO_TENSOR);
    h = graph_activation(g, ACTIVATION_SILU, h, NO_TENSOR, NO_TENSOR);
    h = graph_projection(g, h, "linear_2", width, graph_tensor(g, DTYPE_F32, h.rows, width));
    graph_scope(g, "%s", "");
    return h;
}

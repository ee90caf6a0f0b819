#include "models/modulation.h"

#include "base/memory.h"
#include "engine/graph/layers.h"

#include <assert.h>
#include <stdio.h>

void modulation_add_layer(ModulationLayers *layers, int vectors, const char *name_format, ...) {
    ModulationLayer layer = {.first_col = layers->cols, .cols = vectors * layers->vector_width};
    va_list arguments;
    va_start(arguments, name_format);
    vsnprintf(layer.name, sizeof layer.name, name_format, arguments);
    va_end(arguments);
    APPEND(layers->items, layers->count, layer);
    layers->cols += layer.cols;
}

Tensor modulation_build(Graph *g, const ModulationLayers *layers, Tensor conditioning) {
    graph_scope(g, "%s", "");
    Tensor all = graph_tensor(g, DTYPE_F32, conditioning.rows, layers->cols);
    for (const ModulationLayer *l = layers->items; l < layers->items + layers->count; l++)
        graph_linear(g, conditioning, l->name, l->cols, tensor_cols(all, l->first_col, l->cols));
    return all;
}

Tensor modulation_vector(const ModulationLayers *layers, const Graph *g, const char *layer, int index) {
    AUTO_FREE char *name = string_format("%s%s", graph_scope_name(g), layer);
    const ModulationLayer *found = layers->items;
    while (strcmp(found->name, name) != 0) {
        found++;
        assert(found < layers->items + layers->count);
    }
    return tensor_cols(tensor_cols(layers->outputs, found->first_col, found->cols),
                       index * layers->vector_width, layers->vector_width);
}

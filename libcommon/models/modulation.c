#include "models/modulation.h"

#include "base/memory.h"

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

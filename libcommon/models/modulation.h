// adaLN modulation: linear layers turn one conditioning vector into the shifts, scales and gates of every
// block. Their outputs lie side by side in one fp32 tensor, where a block finds its own by the layer's name.
#pragma once

#include "engine/graph/graph.h"

enum { SINUSOID_WIDTH = 256 };

typedef struct {
    char name[64];
    int64_t first_col, cols;
    bool takes_silu; // of the conditioning vector, where the other layers take that as it is
} ModulationLayer;

// Starts with only `vector_width` set. The owner frees `items`.
typedef struct {
    int64_t vector_width;
    ModulationLayer *items;
    int count;
    int64_t cols;   // of all the layers
    Tensor outputs; // [batch, cols], once a graph has them
} ModulationLayers;

// Adds a layer whose output is `vectors` shifts, scales and gates. The result lasts until the next call.
ModulationLayer *modulation_add_layer(ModulationLayers *layers, int vectors, const char *name_format, ...)
    __attribute__((format(printf, 3, 4)));

// All vectors of a listed layer, which is named within the graph's scope, or only number `index`.
Tensor modulation_vectors(const ModulationLayers *layers, const Graph *g, const char *layer);
Tensor modulation_vector(const ModulationLayers *layers, const Graph *g, const char *layer, int index);

// Linear(SiLU(Linear(x))) in fp32, from EMBEDDER.linear_1 and linear_2 without biases, where x is a new input
// of sinusoids. It empties the graph's scope.
Tensor modulation_embed_time(Graph *g, const ModulationLayers *layers, const char *embedder,
                             const char *input);

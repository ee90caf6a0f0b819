// Autodiff's bookkeeping: where the gradient of each part of each forward buffer lies.
// Readers of different slices contribute separately, and a residual connection passes its gradient on
// without a copy, so a buffer's gradient is a set of rectangles that may lie in several buffers.
#pragma once

#include "engine/graph/graph.h"

typedef struct {
    Graph *g;
    struct BufferGradient *of_buffer;
    int count;
} GradientMap;

// Covers the buffers that the graph has now.
GradientMap gradient_map_create(Graph *g);
void gradient_map_destroy(GradientMap *map);

// Whether any of t has a gradient so far. A parameter always has.
bool gradient_exists(const GradientMap *map, Tensor t);

// The sum of the contributions to t so far, or NO_TENSOR if there is none. If it lies in several buffers,
// this adds ops to gather it.
Tensor gradient_find(GradientMap *map, Tensor t);

// Where the next contribution to t goes: it is added there if *accumulate, and written otherwise.
Tensor gradient_target(GradientMap *map, Tensor t, bool *accumulate);

// Adds gate * `gradient` to t's gradient. `gate` may be NO_TENSOR.
void gradient_add(GradientMap *map, Tensor t, Tensor gradient, Tensor gate);
// The same without a gate, but it aliases `gradient` instead of copying it if it can. Nothing may read
// `gradient` afterwards.
void gradient_add_or_alias(GradientMap *map, Tensor t, Tensor gradient);

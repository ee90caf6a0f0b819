// LoKr: y = x W^T + b + scale * x (w1 (x) w2)^T, where w2 is whole or the product w2_a w2_b. The Kronecker
// product is never formed.
#pragma once

#include "adapters/adapter.h"

// Gives a layer, whose sizes are set, LyCORIS's shapes for these settings. w2 is whole if the rank would save
// too little.
void lokr_choose_shape(AdapterLayer *layer, int64_t factor, int64_t rank, bool full_matrix);

// Whether that factor gives the layer its w1, as it would on the whole of a fused layer.
bool lokr_has_factor(const AdapterLayer *layer, int64_t factor);

// Whether the two have the same parts in the same shapes.
bool lokr_same_shape(const AdapterLayer *a, const AdapterLayer *b);

#pragma once

#include "engine/graph/layers.h"

static inline Tensor swiglu_of(Graph *g, Tensor h, int halvings, Tensor into) {
    (void)halvings;
    return graph_activation(g, ACTIVATION_SILU, tensor_cols(h, 0, h.cols / 2),
                            tensor_cols(h, h.cols / 2, h.cols / 2), into);
}

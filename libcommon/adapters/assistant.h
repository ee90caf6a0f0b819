// An assistant: a frozen LoRA that is on while something else is trained, and is no part of the result. It is
// given to an adapter's settings (adapters/adapter.h), and opened by adapters/files/assistant_file.h.
//
// Its terms are computed beside the base product, and never merged into the weights. A merge would round away
// every change below half a step of bf16, and a streamed weight could no longer be read straight from its
// file. Its matrices are frozen weights to the planner, and the backward pass keeps no activation for them.
#pragma once

#include "engine/graph/layers.h"

#define ASSISTANT_COMPONENT "assistant"
// The names that its files have to show, after the module's.
#define ASSISTANT_A ".a"
#define ASSISTANT_B ".b"

typedef struct {
    const char *module;
    int64_t inputs, outputs, rank;
    int64_t b_columns, first_column; // a fused layer's B may have columns for its other parts too
    float scale;
    bool is_used; // set once a graph has a layer of this name and size
} AssistantLayer;

typedef struct {
    AssistantLayer *layers;
    int layer_count;
} Assistant;

// As graph_base_linear, with its terms added. It takes NULL for no assistant.
void assistant_base_linear(const Assistant *assistant, Graph *g, const Linear *linear);

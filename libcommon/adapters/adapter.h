// LoRA: a layer's output gains scale * x A^T B^T. DoRA then rescales each output, so that its row of
// W + scale * B A has a trained length. B A is never formed.
//
//     Adapter *adapter = adapter_create(settings);
//     adapter_attach(adapter, g, batch);      // before the model is built, for each of its graphs
//     adapter_finish(adapter, runtime);
//     ... runtime_start ...
//     adapter_load(adapter, runtime, &source, error);     // adapters/files/load.h
#pragma once

#include "engine/runtime.h"

typedef enum { LORA_A, LORA_B, DORA_MAGNITUDE, ADAPTER_PARTS } AdapterPart;

#define ADAPTER_KEY_PREFIX "transformer."
// The part's name among the trained tensors, and in diffusers' layout. The caller frees it.
char *adapter_part_key(const char *module, AdapterPart part);

typedef struct {
    char *module; // as diffusers names it: "transformer_blocks.0.attn.to_q"
    int64_t inputs, outputs, rank;
    int numbers[ADAPTER_PARTS]; // among the trained tensors
    const Graph *graph;         // the first one that has the layer, and there:
    Tensor weight, parts[ADAPTER_PARTS];
} AdapterLayer;

// The rank that a module gets, or 0 for none.
typedef int64_t (*AdapterRankRule)(const void *context, const char *module);

typedef struct {
    float scale;
    float dropout; // on the adapter's input; graphs then have the input "dropout_keys", int32 [batch, 2]
    bool is_dora;
    AdapterRankRule rank_of;
    const void *context; // outlives the building of the graphs
} AdapterSettings;

typedef struct {
    AdapterSettings settings;
    AdapterLayer *layers; // in the order in which the model builds them
    int layer_count;
    Tensor dropout_keys; // of the graph that is being built
    Graph *measure;      // DoRA: sets each magnitude to its row's present length
} Adapter;

Adapter *adapter_create(AdapterSettings settings);
void adapter_destroy(Adapter *adapter); // accepts NULL

// Adapts the linear layers that are built in `g` from now on. Graphs of one runtime share the parameters.
void adapter_attach(Adapter *adapter, Graph *g, int64_t batch);
// After the last of those graphs.
void adapter_finish(Adapter *adapter, Runtime *runtime);

const AdapterLayer *adapter_find(const Adapter *adapter, const char *module); // NULL if it is not adapted

static inline int adapter_part_count(const Adapter *adapter) {
    return adapter->settings.is_dora ? ADAPTER_PARTS : DORA_MAGNITUDE;
}

// A is [rank, inputs], B is [outputs, rank], and the magnitude [outputs].
const TrainedTensor *adapter_tensor(const Runtime *runtime, const AdapterLayer *layer, AdapterPart part);
int64_t adapter_largest_part(const Adapter *adapter); // in elements

// LoRA: a layer's output gains scale * x A^T B^T. DoRA then rescales each output, so that its row of
// W + scale * B A has a trained length. B A is never formed.
//
//     Lora *lora = lora_create(settings);
//     lora_attach(lora, g, batch);      // before the model is built, for each of its graphs
//     lora_finish(lora, runtime);
//     ... runtime_start ...
//     lora_load(lora, runtime, &source, error);     // adapters/files/load.h
#pragma once

#include "engine/runtime.h"

typedef enum { LORA_A, LORA_B, LORA_MAGNITUDE, LORA_PARTS } LoraPart;

#define LORA_KEY_PREFIX "transformer."
// The part's name among the trained tensors, and in diffusers' layout. The caller frees it.
char *lora_part_key(const char *module, LoraPart part);

typedef struct {
    char *module; // as diffusers names it: "transformer_blocks.0.attn.to_q"
    int64_t inputs, outputs, rank;
    int numbers[LORA_PARTS]; // among the trained tensors
    const Graph *graph;      // the first one that has the layer, and there:
    Tensor weight, parts[LORA_PARTS];
} LoraLayer;

// The rank that a module gets, or 0 for none.
typedef int64_t (*LoraRankRule)(const void *context, const char *module);

typedef struct {
    float scale;
    float dropout; // on the adapter's input; graphs then have the input "dropout_keys", int32 [batch, 2]
    bool is_dora;
    LoraRankRule rank_of;
    const void *context; // outlives the building of the graphs
} LoraSettings;

typedef struct {
    LoraSettings settings;
    LoraLayer *layers; // in the order in which the model builds them
    int layer_count;
    Tensor dropout_keys; // of the graph that is being built
    Graph *measure;      // DoRA: sets each magnitude to its row's present length
} Lora;

Lora *lora_create(LoraSettings settings);
void lora_destroy(Lora *lora); // accepts NULL

// Adapts the linear layers that are built in `g` from now on. Graphs of one runtime share the parameters.
void lora_attach(Lora *lora, Graph *g, int64_t batch);
// After the last of those graphs.
void lora_finish(Lora *lora, Runtime *runtime);

const LoraLayer *lora_find(const Lora *lora, const char *module); // NULL if it is not adapted

static inline int lora_part_count(const Lora *lora) {
    return lora->settings.is_dora ? LORA_PARTS : LORA_MAGNITUDE;
}

// A is [rank, inputs], B is [outputs, rank], and the magnitude [outputs].
const TrainedTensor *lora_tensor(const Runtime *runtime, const LoraLayer *layer, LoraPart part);
int64_t lora_largest_part(const Lora *lora); // in elements

// LoRA: a layer's output gains scale * x A^T B^T, and B A is never formed.
//
//     Lora *lora = lora_create(alpha / rank, lora_rank_in_blocks, &rank);
//     lora_attach(lora, g);      // before the model is built, for each of its graphs
//     ... runtime_start ...
//     runtime_write_state(runtime, master, lora_tensor(runtime, layer, LORA_A), values, error);
#pragma once

#include "engine/runtime.h"

typedef enum { LORA_A, LORA_B, LORA_MATRICES } LoraMatrix;

typedef struct {
    char *module; // as diffusers names it: "transformer_blocks.0.attn.to_q"
    int64_t inputs, outputs, rank;
    int tensors[LORA_MATRICES]; // their numbers among the trained tensors
} LoraLayer;

// The rank that a module gets, or 0 for none.
typedef int64_t (*LoraRankRule)(const void *context, const char *module);

// The set all+ffs: every attention and MLP layer in the blocks. The context is the rank, an int64_t.
int64_t lora_rank_in_blocks(const void *context, const char *module);

typedef struct {
    float scale;
    LoraRankRule rank_of;
    const void *context; // outlives the building of the graphs
    LoraLayer *layers;   // in the order in which the model builds them
    int layer_count;
} Lora;

Lora *lora_create(float scale, LoraRankRule rank_of, const void *context);
void lora_destroy(Lora *lora); // accepts NULL

// Adapts the linear layers that are built in `g` from now on. Graphs of one runtime share the parameters.
void lora_attach(Lora *lora, Graph *g);

const LoraLayer *lora_find(const Lora *lora, const char *module); // NULL if it is not adapted

// A is [rank, inputs] and B is [outputs, rank].
const TrainedTensor *lora_tensor(const Runtime *runtime, const LoraLayer *layer, LoraMatrix matrix);
int64_t lora_largest_matrix(const Lora *lora); // in elements

// A uniform in +-inputs^-0.5, and B zero. A layer's values depend on the seed and its name alone.
void lora_initial_values(const LoraLayer *layer, LoraMatrix matrix, uint64_t seed, float *values);

// An adapter of any kind (adapters/kind.h) on a model's linear layers. It hooks into the graph, so the
// model's code knows nothing of it.
//
//     Adapter *adapter = adapter_create(settings);
//     adapter_attach(adapter, g, batch);      // before the model is built, for each of its graphs
//     adapter_finish(adapter, runtime);
//     ... runtime_start ...
//     adapter_load(adapter, runtime, &source, error);     // adapters/files/load.h
#pragma once

#include "adapters/assistant.h"
#include "adapters/kind.h"
#include "base/random.h"
#include "engine/runtime.h"

#define ADAPTER_KEY_PREFIX "transformer."

struct AdapterLayer {
    char *module; // as diffusers names it: "transformer_blocks.0.attn.to_q"
    int64_t inputs, outputs, rank;
    const AdapterKind *kind;
    KroneckerShape kronecker;
    float scale;
    int trained[ADAPTER_PARTS]; // each part's index among the trained tensors
    const Graph *graph;         // the first graph that has the layer, to which the next two belong
    Tensor weight, parts[ADAPTER_PARTS];
};

typedef struct {
    int64_t rows, cols;
} PartSize;

static inline PartSize part_size(const PartSpec *part, const AdapterLayer *layer, int64_t rank) {
    const KroneckerShape *k = &layer->kronecker;
    int64_t sides[] = {[SIDE_ONE] = 1,
                       [SIDE_RANK] = rank,
                       [SIDE_INPUTS] = layer->inputs,
                       [SIDE_OUTPUTS] = layer->outputs,
                       [SIDE_W1_ROWS] = k->w1_rows,
                       [SIDE_W1_COLS] = k->w1_cols,
                       [SIDE_W2_ROWS] = k->w2_rows,
                       [SIDE_W2_COLS] = k->w1_cols ? layer->inputs / k->w1_cols : 0};
    return (PartSize){sides[part->rows], sides[part->cols]};
}

// Given a layer's module and sizes, sets its kind, shape and scale; or leaves it, if it is not to be adapted.
typedef void (*AdapterRule)(const void *context, AdapterLayer *layer);

typedef struct {
    const AdapterKind *kind;
    AdapterRule choose_layer;   // NULL to adapt no layer, so that there is only the assistant
    const void *context;        // outlives the building of the graphs
    const Assistant *assistant; // likewise; or NULL
    float dropout; // on the adapter's input; graphs then have the input "dropout_keys", int32 [batch, 2]
} AdapterSettings;

struct Adapter {
    AdapterSettings settings;
    AdapterLayer *layers; // in the order in which the model builds them
    int layer_count;
    Tensor dropout_keys;                // of the graph that is being built
    Graph *start_graphs[ADAPTER_PARTS]; // for the parts whose starting values are computed
    Adapter *next;                      // the one that is stacked on it, or NULL
    int depth;                          // the number of those under it
};

Adapter *adapter_create(AdapterSettings settings);
void adapter_destroy(Adapter *adapter); // accepts NULL

// Wherever `under` is attached, the terms of `over` are added too. Its kind has add_terms.
void adapter_stack(Adapter *under, Adapter *over);

// Adapts the linear layers that are built in `g` from now on. Graphs of one runtime share the parameters.
void adapter_attach(Adapter *adapter, Graph *g, int64_t batch);
// After the last of those graphs.
void adapter_finish(Adapter *adapter, Runtime *runtime);

const AdapterLayer *adapter_find(const Adapter *adapter, const char *module); // NULL if it is not adapted
const TrainedTensor *adapter_tensor(const Runtime *runtime, const AdapterLayer *layer, AdapterPart part);
int64_t adapter_largest_part(const Adapter *adapter); // in elements; also of those stacked on it
bool adapter_has_fused_layer(const AdapterLayer *layers, int count);

// The part's name among the trained tensors, and in diffusers' layout. The caller frees it.
char *adapter_part_key(const char *module, const PartSpec *part);

// For the kinds. Ranks are padded to rows of 16 bytes, for the tensor cores. The padding starts at zero, and
// stays there because its gradient is zero.
int64_t adapter_padded_rank(int64_t rank);
// For a part's starting values. It follows from the seed, the layer's name and `suffix`.
Random adapter_layer_random(const AdapterLayer *layer, uint64_t seed, const char *suffix);
// Declares a parameter under the name of this layer's part, with this rank.
Tensor adapter_declare_part(const Adapter *adapter, Graph *g, const AdapterLayer *layer, const PartSpec *part,
                            int64_t rank);
// Declares the parts that the layer does not have yet, and adds it to the adapter if it is new.
void adapter_declare_layer(Adapter *adapter, Graph *g, AdapterLayer *layer);

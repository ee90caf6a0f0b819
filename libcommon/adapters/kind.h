// The kinds of adapter. Each is one file and one row of adapter_kinds[], which says what tensors a layer has,
// how they start, how the layer is built in a graph, and how it is merged into a weight.
#pragma once

#include "engine/graph/layers.h"
#include "models/weight_naming.h"

typedef struct Adapter Adapter;
typedef struct AdapterLayer AdapterLayer;

// A layer's tensors are its parts, which each kind numbers from 0.
typedef enum {
    LORA_A,
    LORA_B,
    DORA_MAGNITUDE,
    ADAPTER_PARTS,
    LOKR_W1 = 0,
    LOKR_W2, // whole, or else w2_a
    LOKR_W2_B,
    SCALED_PART = 1 // in files, this part has the scale folded in
} AdapterPart;

typedef enum {
    SIDE_ONE,
    SIDE_RANK,
    SIDE_INPUTS,
    SIDE_OUTPUTS,
    SIDE_W1_ROWS,
    SIDE_W1_COLS,
    SIDE_W2_ROWS,
    SIDE_W2_COLS
} PartSide;
typedef enum { ADAPTER_INIT_UNIFORM, ADAPTER_INIT_GAUSSIAN } AdapterInit;
enum { MAX_KEY_ENDINGS = 4 };

typedef struct {
    const char *key; // follows the module's name, among the trained tensors and in diffusers' layout
    const char *endings[MAX_KEY_ENDINGS]; // of the keys that are read, without ".weight"; PEFT's comes first
    PartSide rows, cols;                  // a part of one row is a vector, and always fp32
    // A part starts at zero, unless it is drawn on the host, or computed from the weight and the earlier
    // parts.
    void (*draw)(const AdapterLayer *layer, uint64_t seed, AdapterInit init, float *values);
    void (*compute)(const AdapterLayer *layer, Graph *g, Tensor weight, const Tensor *parts);
} PartSpec;

// The sides of a LoKr's w1 and w2. Their columns multiply to the layer's inputs.
typedef struct {
    int64_t w1_rows, w1_cols, w2_rows;
    // If they belong to a fused layer of the single file: its name, and where this layer starts in it. Its
    // parts then share them.
    char fused[LAYER_NAME_BYTES];
    int64_t first_row;
} KroneckerShape;

// One layer's parts on the host, with the scale folded in.
typedef struct {
    int64_t inputs, rank;
    KroneckerShape kronecker;
    float *parts[ADAPTER_PARTS];
} AdapterValues;

typedef struct {
    const char *name, *title; // "lora", "LoRA"
    const PartSpec *parts[ADAPTER_PARTS];
    int part_count;
    bool comfy_needs_merge; // ComfyUI computes it differently, so it is not written in kohya's layout
    bool is_kronecker;
    // Builds the linear layer. `layers` has one for each of its segments, without a kind where that is not
    // adapted.
    void (*build)(Adapter *adapter, Graph *g, const Linear *linear, AdapterLayer *layers);
    // For a kind that can be stacked: adds its terms to a linear layer that has been built.
    void (*add_terms)(Adapter *adapter, Graph *g, const Linear *linear, AdapterLayer *layers);
    // Changes one row of the base weight in place.
    void (*merge_row)(const AdapterValues *values, int64_t row, float *weight);
} AdapterKind;

// In a LoKr, the layers whose w2 is whole have a kind of their own, and a rank of 0.
extern const AdapterKind lora_kind, dora_kind, lokr_kind, whole_lokr_kind;
extern const AdapterKind *const adapter_kinds[]; // ends with NULL

// The kind that can hold layers of both, as a DoRA can hold a LoRA. Either may be NULL, and
// both or neither are LoKrs.
const AdapterKind *adapter_kind_covering(const AdapterKind *a, const AdapterKind *b);

static inline bool part_is_vector(const PartSpec *part) {
    return part->rows == SIDE_ONE;
}

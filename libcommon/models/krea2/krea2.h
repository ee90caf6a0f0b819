// What the files of Krea 2's folder share.
#pragma once

#include "models/blocks/sequence.h"
#include "models/family.h"

// Positions in TransformerConfig.own.
enum {
    KREA2_KEY_HEADS,
    KREA2_TEXT_STATES, // of each token
    KREA2_TEXT_WIDTH,  // of one state
    KREA2_TEXT_HEADS,
    KREA2_TEXT_KEY_HEADS,
    KREA2_TEXT_MLP_WIDTH,
    KREA2_LAYERWISE_BLOCKS,
    KREA2_REFINER_BLOCKS,
};

#define KREA2_EPSILON 1e-5f

extern const Architecture krea2_architecture;
extern const WeightNaming krea2_naming;

bool krea2_read_config(const JsonFile *file, TransformerConfig *config, Error *error);
void krea2_infer_config(json_t *config, const TensorFiles *files);

// A run of blocks, and what they share.
typedef struct {
    Graph *g;
    int64_t heads, key_heads, mlp_width;
    int64_t sequences;         // that lie interleaved in the rows
    Tensor angles, key_counts; // each may be NO_TENSOR
    Tensor ones;               // a row of fp32, at least as wide as a head
} Krea2Stage;

// The two branches of the scope's block, from their normalised input. The results have the wide type.
Tensor krea2_attention(const Krea2Stage *stage, Tensor h);
Tensor krea2_mlp(const Krea2Stage *stage, Tensor h);

// The constants that the text's layers need.
typedef struct {
    Tensor ones;     // fp32 [1, at least a state's width]
    Tensor identity; // [states * batch, states]: each sample's identity matrix
} Krea2Constants;

// From the input "text" to the text's rows of the joint sequence. It empties the graph's scope.
void krea2_embed_text(Graph *g, const TransformerConfig *config, const Sequence *sequence,
                      Krea2Constants constants, Tensor into);

// The multimodal blocks that FLUX.1 took over from SD3: text and image tokens have weights of their own, and
// meet in one attention. For the model files only.
#pragma once

#include "engine/graph/layers.h"
#include "models/transformer.h"

#define MMDIT_EPSILON 1e-6f
enum { TXT, IMG, STREAMS };
enum { MLP_RATIO = 4 };

typedef struct {
    Graph *g;
    const TransformerConfig *config;
    int64_t d, batch, tokens[STREAMS];
    Tensor angles;     // of the rotary positions, if the family has them
    Tensor modulation; // the columns that no layer has taken yet
} Mmdit;

typedef struct {
    Tensor shift, scale, gate;
} Modulation;

Mmdit mmdit_start(Graph *g, const TransformerConfig *config, PassShape shape, Tensor modulation);

// A new tensor over the joint sequence, which is text tokens, then image tokens; and one stream's rows of
// one.
Tensor mmdit_joint(const Mmdit *m, DType type, int64_t cols);
Tensor mmdit_part(const Mmdit *m, Tensor t, int stream);

// The last layer of a branch. FLUX.1's residual stream and its branches' outputs overflow fp16, so both have
// the graph's wide type.
Tensor mmdit_branch_output(const Mmdit *m, Tensor h, const char *name);

// Takes the next three vectors, so the calls follow the order of the family's list_modulation.
Modulation mmdit_next_modulation(Mmdit *m);
// (1 + scale) LayerNorm(x) + shift
Tensor mmdit_modulated_norm(const Mmdit *m, Tensor x, Modulation mod);

// Attention over `qk` (q, then k) and `v`.
Tensor mmdit_attend(const Mmdit *m, Tensor qk, Tensor v);

// The joint sequence with the text embedded; the image's rows are left for the caller to write. It leaves the
// graph's scope empty.
Tensor mmdit_embed_text(const Mmdit *m);
// All double blocks. With `drop_text`, the last one leaves the text's rows unwritten.
Tensor mmdit_double_blocks(Mmdit *m, Tensor x, bool drop_text);
// The velocity, in fp32, from the image's rows.
Tensor mmdit_final_layer(Mmdit *m, Tensor x);

// Their modulation layers. Each returns the count that it wrote.
int mmdit_list_double_blocks(const TransformerConfig *config, bool drop_text, ModulationLayer *layers);
int mmdit_list_final_layer(ModulationLayer *layers);

// MMDiT, the transformer of SD3 that FLUX builds on: text and image tokens have weights of their own, and
// meet in one attention. For the families' own files only.
#pragma once

#include "engine/graph/layers.h"
#include "models/transformer.h"

#define MMDIT_EPSILON 1e-6f
enum { TXT, IMG, STREAMS };

// The keys that the families' configs spell alike. `latent_channels` gets in_channels. The layers have
// biases, and the MLP is four times as wide as the model.
bool mmdit_read_config(const JsonFile *file, TransformerConfig *config, Error *error);
// The same, and the keys of FLUX.1 and FLUX.2. The config has the defaults of its rotary positions.
bool mmdit_read_flux_config(const JsonFile *file, TransformerConfig *config, Error *error);

// Linear(SiLU(Linear(input))), in fp32, from the scope's linear_1 and linear_2.
Tensor mmdit_embedder(Graph *g, const TransformerConfig *config, Tensor input);

// SiLU(vec), from the noise level, the guidance scale and the pooled text.
Tensor mmdit_conditioning(Graph *g, const TransformerConfig *config, int64_t samples);

// The modulation layers of a double block, with this many vectors for each stream.
void mmdit_list_block(ModulationLayers *layers, int block, int txt_vectors, int img_vectors);

// A double block's MLP: SwiGLU, or else GELU, between two layers.
typedef struct {
    bool is_gated;
    const char *layers[STREAMS][2];
} MlpDesign;

// What every block of one pass needs.
typedef struct {
    Graph *g;
    const TransformerConfig *config;
    int64_t d, batch, tokens[STREAMS]; // the image's stream ends with its references' rows
    const ModulationLayers *modulation;
    Tensor angles;        // of the rotary positions, if the family has them
    const MlpDesign *mlp; // at first, GELU
    int64_t reference_rows;
    Tensor key_counts; // if the references or the texts are padded
    int first_stream;  // TXT, unless the texts are
} Mmdit;

Mmdit mmdit_start(Graph *g, const TransformerConfig *config, PassShape shape,
                  const ModulationLayers *modulation);

// With a bias if the family has them.
Tensor mmdit_linear(const Mmdit *m, Tensor x, const char *name, int64_t outputs, Tensor into);

// A new tensor over the joint sequence, which is one stream's tokens and then the other's.
Tensor mmdit_joint(const Mmdit *m, DType type, int64_t cols);
// One stream's rows of such a tensor.
Tensor mmdit_stream(const Mmdit *m, Tensor joint, int stream);

typedef struct {
    Tensor shift, scale, gate;
} Modulation;

// Triple number `index` among the outputs of `layer`, which is named within the graph's scope.
Modulation mmdit_modulation(const Mmdit *m, const char *layer, int index);
// The outputs of a layer that modulates a stream for the last time: a scale, then a shift, and no gate.
Modulation mmdit_final_modulation(const Mmdit *m, const char *layer);

typedef struct {
    Modulation attn, mlp;
} StreamModulation;

StreamModulation mmdit_stream_modulation(const Mmdit *m, const char *layer);

// (1 + scale) LayerNorm(x) + shift
Tensor mmdit_modulated_norm(const Mmdit *m, Tensor x, Modulation mod);

// Attention over `qk` (q, then k) and `v`.
Tensor mmdit_attend(const Mmdit *m, Tensor qk, Tensor v);

// The last linear layer of a branch. Its output and the residual stream overflow fp16 in FLUX.1, so both have
// the graph's wide type.
Tensor mmdit_branch_output(const Mmdit *m, Tensor h, const char *name);

// The joint sequence with the text embedded; the caller writes the image's rows. It empties the graph's
// scope.
Tensor mmdit_embed_text(const Mmdit *m);

// The rows of the image's stream before their embedding: the noisy latents, then any references.
Tensor mmdit_image_input(const Mmdit *m);

// A double block with its own modulation layers, and one that is given its modulation.
Tensor mmdit_double_block(const Mmdit *m, Tensor x);
Tensor mmdit_modulated_block(const Mmdit *m, Tensor x, StreamModulation txt, StreamModulation img);

// The velocity, in fp32, from the image's own rows. Its modulation layer has two vectors.
#define FINAL_MODULATION "norm_out.linear"
Tensor mmdit_final_layer(const Mmdit *m, Tensor x);

// The parts of a double block, from which SD3 makes its variants.

#define TXT_MODULATION "norm1_context.linear"
#define IMG_MODULATION "norm1.linear"

// Tensors over the joint sequence: the attention's result, and room for x after each of the two branches.
typedef struct {
    Tensor attn, mid, out;
} BlockTensors;

BlockTensors mmdit_joint_attention(const Mmdit *m, Tensor x, Modulation txt, Modulation img);
// Adds the attention and the MLP to one stream's rows `x`, and writes them to `t.out`.
void mmdit_update_stream(const Mmdit *m, int stream, Tensor x, StreamModulation mod, BlockTensors t);

typedef struct {
    const char *q, *k, *v, *q_norm, *k_norm, *out;
} AttentionNames;

// Linear(Attention(q, k, v)) among the rows of `h` alone, without positions.
Tensor mmdit_self_attention(const Mmdit *m, Tensor h, const AttentionNames *names);

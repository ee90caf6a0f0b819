// One pass of the transformer, which training, sampling and the validation loss all shape and feed alike.
#pragma once

#include "flow/text.h"
#include "models/layout.h"

// The values in the latent of an image of this size.
static inline int64_t latent_elements(const TransformerConfig *config, int64_t width_px, int64_t height_px) {
    return image_tokens(width_px, height_px) * config->token_width;
}

// Of each sample: the image's, its references' and the text's.
static inline int64_t pass_tokens(PassShape shape) {
    return image_tokens(shape.width_px, shape.height_px) + reference_rows(shape) + shape.text_tokens;
}

typedef struct {
    PassShape shape;
    const Graph *graph;
} PassGraph;

typedef struct {
    PassGraph *items;
    int count;
} PassGraphs;

// Images of equal area share a graph, because positions are an input. So do references of equal rows.
bool pass_shapes_share_graph(PassShape a, PassShape b);
const Graph *pass_graphs_find(const PassGraphs *passes, PassShape shape); // or NULL

// Flow matching. Sets `noisy` to (1 - sigma) latent + sigma noise, and `velocity`, which the model is to
// predict, to noise - latent. Each output may be one of the inputs.
void flow_add_noise(float sigma, const float *latent, const float *noise, int64_t count, float *noisy,
                    float *velocity);

typedef struct {
    const float *tokens;   // the noisy latents, as tokens_pack lays them out
    const TextBatch *text; // the sequences
    const TokenLayout *layout;
    // [batch, modulation width], from a ModulationWindow. NULL if the pass computes its own modulation; the
    // caller then also calls conditioning_write.
    const float *modulation;
    const float *references; // as references_pack lays them out; NULL if the pass has none
} PassInputs;

bool pass_write_inputs(Runtime *runtime, const Graph *g, const PassInputs *inputs, Error *error);

// The inputs of one pass of the transformer, which training, sampling and the validation loss all feed alike.
#pragma once

#include "flow/text.h"
#include "models/layout.h"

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
} PassInputs;

bool pass_write_inputs(Runtime *runtime, const Graph *g, const PassInputs *inputs, Error *error);

// What the host prepares for the graphs of models/flux.h, and how it reads their result.
#pragma once

#include "models/flux_config.h"

// FLUX_SINUSOID_WIDTH values, for a sigma or a guidance scale.
void flux_sinusoid(float value, float *sinusoid);

// [text tokens + image tokens, head size]: the cosine and sine for each pair of each token.
void flux_angles(const FluxConfig *config, int64_t text_tokens, int64_t width_px, int64_t height_px,
                 float *angles);

// One sample's place in a batch of tokens.
typedef struct {
    int64_t channels, width_px, height_px;
    int64_t sample, batch;
} LatentLayout;

// Between one latent [C, H/8, W/8] and its rows of tokens [image tokens * batch, 4 C].
void flux_pack(LatentLayout layout, const float *latent, float *tokens);
void flux_unpack(LatentLayout layout, const float *tokens, float *latent);

// Between the host's latents and noise levels and what the graphs of models/transformer.h take and give.
#pragma once

#include "models/transformer.h"

// SINUSOID_WIDTH values, for a sigma or a guidance scale: the cosines, then the sines, of
// 1000 * value * 10000^(-2i / SINUSOID_WIDTH).
void fill_sinusoid(float value, float *sinusoid);

// On the host a velocity is always noise - latent. A mask lies as the velocity does, but keeps its sign.
typedef enum { LATENT_TOKENS, VELOCITY_TOKENS, MASK_TOKENS } TokenKind;

// Between one latent [C, rows, cols] and that sample's rows of [image tokens * batch, token width].
void tokens_pack(const TransformerConfig *config, PassShape shape, int64_t sample, TokenKind kind,
                 const float *latent, float *tokens);
void tokens_unpack(const TransformerConfig *config, PassShape shape, int64_t sample, TokenKind kind,
                   const float *tokens, float *latent);

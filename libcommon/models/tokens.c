#include "models/tokens.h"

#include <math.h>

void fill_sinusoid(float value, float *sinusoid) {
    // Angles reach thousands of radians, so they are rounded to fp32 at the same points as in diffusers.
    enum { HALF = SINUSOID_WIDTH / 2 };
    for (int i = 0; i < HALF; i++) {
        float exponent = (float)-log(10000) * (float)i / HALF;
        double angle = value * 1000 * (float)exp((double)exponent);
        sinusoid[i] = (float)cos(angle);
        sinusoid[HALF + i] = (float)sin(angle);
    }
}

// Of one latent pixel's channel, among the batch's tokens.
static int64_t token_index(const TransformerConfig *c, PassShape shape, int64_t sample, TokenKind kind,
                           int64_t channel, int64_t y, int64_t x) {
    int64_t patch = c->patch, token = y / patch * (shape.width_px / TOKEN_PX) + x / patch,
            corner = y % patch * patch + x % patch;
    bool channels_last = kind == LATENT_TOKENS ? c->architecture->latents_have_channels_last
                                               : c->architecture->velocity_has_channels_last;
    int64_t feature =
        channels_last ? corner * c->latent_channels + channel : channel * patch * patch + corner;
    return (token * shape.batch + sample) * c->token_width + feature;
}

static float with_sign(const TransformerConfig *c, TokenKind kind, float value) {
    return kind == VELOCITY_TOKENS && c->architecture->velocity_is_negated ? -value : value;
}

void tokens_pack(const TransformerConfig *c, PassShape shape, int64_t sample, TokenKind kind,
                 const float *latent, float *tokens) {
    for (int64_t channel = 0; channel < c->latent_channels; channel++)
        for (int64_t y = 0; y < shape.height_px / c->latent_px; y++)
            for (int64_t x = 0; x < shape.width_px / c->latent_px; x++)
                tokens[token_index(c, shape, sample, kind, channel, y, x)] = with_sign(c, kind, *latent++);
}

void tokens_unpack(const TransformerConfig *c, PassShape shape, int64_t sample, TokenKind kind,
                   const float *tokens, float *latent) {
    for (int64_t channel = 0; channel < c->latent_channels; channel++)
        for (int64_t y = 0; y < shape.height_px / c->latent_px; y++)
            for (int64_t x = 0; x < shape.width_px / c->latent_px; x++)
                *latent++ = with_sign(c, kind, tokens[token_index(c, shape, sample, kind, channel, y, x)]);
}

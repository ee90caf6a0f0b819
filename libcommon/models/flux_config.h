// The sizes of a FLUX.1 transformer, from its config.json.
#pragma once

#include "base/json.h"

enum { FLUX_AXES = 3, FLUX_SINUSOID_WIDTH = 256 };
// A token is a 2 x 2 patch of latent pixels, each of which stands for 8 x 8 image pixels.
enum { FLUX_PATCH = 2, LATENT_PX = 8, FLUX_TOKEN_PX = FLUX_PATCH * LATENT_PX };

typedef struct {
    int64_t double_blocks, single_blocks;
    int64_t heads, head_size, width;
    int64_t latent_channels, token_width; // token_width is a patch's features
    int64_t text_width, pooled_width;
    int64_t axis_widths[FLUX_AXES]; // how a head's rotary pairs are shared between the axes
    bool has_guidance;              // dev has it, schnell does not
} FluxConfig;

bool flux_config_read(const JsonFile *file, FluxConfig *config, Error *error);

static inline int64_t flux_image_tokens(int64_t width_px, int64_t height_px) {
    return width_px / FLUX_TOKEN_PX * (height_px / FLUX_TOKEN_PX);
}

// The T5 length that the model was trained with.
static inline int64_t flux_text_tokens(const FluxConfig *config) {
    return config->has_guidance ? 512 : 256;
}

// The autoencoder's config.json. It stands apart from vae.h so that reading it links no encoder.
#pragma once

#include "base/json.h"

enum { VAE_MAX_LEVELS = 8, VAE_IMAGE_CHANNELS = 3 };

typedef struct {
    int levels;
    int64_t widths[VAE_MAX_LEVELS]; // from the image's side
    int64_t blocks_per_level;       // of the encoder; the decoder has one more
    int64_t groups;
    int64_t latent_channels;
    bool has_attention, has_quant_conv, has_post_quant_conv;
    double scaling_factor, shift_factor; // the transformer works on (z - shift_factor) * scaling_factor
    int64_t strip_pixels; // not in the file: how much of a level each op takes (models/vae/strips.h)
} VaeConfig;

// Absent keys take diffusers' defaults.
bool vae_config_read(const JsonFile *file, VaeConfig *config, Error *error);

// Image pixels along the side of one latent pixel.
static inline int64_t vae_reduction(const VaeConfig *config) {
    return (int64_t)1 << (config->levels - 1);
}

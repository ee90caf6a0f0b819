// The autoencoder's config.json. It stands apart from vae.h so that reading it links no encoder.
#pragma once

#include "models/vae/normalization.h"

enum { VAE_MAX_LEVELS = 8, VAE_MAX_WIDTH = 1 << 14, VAE_MAX_BLOCKS = 16 };
enum { VAE_IMAGE_CHANNELS = 3, VAE_STRIP_PIXELS = 1 << 16 };

typedef struct {
    int levels;
    int64_t widths[VAE_MAX_LEVELS], decoder_widths[VAE_MAX_LEVELS]; // from the image's side
    int64_t blocks_per_level; // of the encoder; the decoder has one more
    int64_t groups;
    int64_t latent_channels;
    int64_t pixel_channels; // of the graphs' "pixels": VAE_IMAGE_CHANNELS, or one more for alpha
    bool has_attention, has_quant_conv, has_post_quant_conv;
    bool has_level_shortcuts;         // Qwen-Image 2.1's (models/vae/shortcuts.h)
    bool halves_time[VAE_MAX_LEVELS]; // on the way down from each level, if it were a video
    LatentNorm norm;                  // without a batch norm's statistics, which are among the weights
    int64_t strip_pixels; // not in the file: how much of a level each op takes (models/vae/strips.h)
} VaeConfig;

// Absent keys take diffusers' defaults. They read an AutoencoderKL and an AutoencoderKLFlux2.
bool vae_config_read(const JsonFile *file, VaeConfig *config, Error *error);
bool vae_config_read_flux2(const JsonFile *file, VaeConfig *config, Error *error);
// In qwen_image_config.c: an AutoencoderKLQwenImage and an AutoencoderKLQwenImage21. Their lists are
// required.
bool vae_config_read_qwen_image(const JsonFile *file, VaeConfig *config, Error *error);
bool vae_config_read_qwen_image21(const JsonFile *file, VaeConfig *config, Error *error);

// Image pixels along the side of one latent pixel.
static inline int64_t vae_reduction(const VaeConfig *config) {
    return (int64_t)1 << (config->levels - 1);
}

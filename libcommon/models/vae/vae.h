// diffusers' AutoencoderKL, as graphs for one image size. Images and
// latents are [pixel, channel], row by row. Sides are in image pixels, and multiples of vae_reduction().
#pragma once

#include "models/family.h"
#include "models/vae/config.h"

// in:  "pixels" [height * width, 3], RGB from -1 to 1.
// out: "moments" [latent pixels, 2 * latent_channels]: the means, then the log-variances.
void vae_build_encoder(Graph *g, const VaeConfig *config, int64_t height, int64_t width);

// in:  "latents" [latent pixels, latent_channels], in the VAE's own scale (normalization.h).
// out: "pixels" [height * width, 3], not clamped.
void vae_build_decoder(Graph *g, const VaeConfig *config, int64_t height, int64_t width);

// The standard deviation that one of the encoder's log-variances stands for. A NaN stays a NaN.
float vae_deviation(float log_variance);

// The autoencoders' builders, by the VaeKind that a family's row names. The trainer links none.
typedef struct {
    bool (*read_config)(const JsonFile *file, VaeConfig *config, Error *error);
    void (*build_encoder)(Graph *g, const VaeConfig *config, int64_t height, int64_t width);
    void (*build_decoder)(Graph *g, const VaeConfig *config, int64_t height, int64_t width);
} VaeBuilder;

extern const VaeBuilder vae_builders[];

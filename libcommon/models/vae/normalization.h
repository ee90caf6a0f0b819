// Between a VAE's latents and the transformer's, which are ((z - shift) * scale - mean) / deviation. The
// last two are for each feature of a 2 x 2 patch. FLUX.2's VAE has them in a batch norm, and Qwen-Image's in
// its config, for each channel.
#pragma once

#include "base/json.h"
#include "models/latent_grid.h"
#include "safetensors/safetensors.h"

enum { MAX_NORMALIZED_FEATURES = 512, MAX_LATENT_CHANNELS = MAX_NORMALIZED_FEATURES / PATCH / PATCH };

typedef struct {
    double scale, shift;
    int64_t features; // 0, or 4 C, in the order (channel, row, column)
    bool is_batch_norm;
    double epsilon; // added to the batch norm's variances
    float means[MAX_NORMALIZED_FEATURES], deviations[MAX_NORMALIZED_FEATURES];
} LatentNorm;

// Reads the means and deviations from the VAE's weights, if they are a batch norm's.
bool latent_norm_read_statistics(LatentNorm *norm, const TensorFiles *files, Error *error);

// As a cache's settings, so that the trainer needs no VAE.
void latent_norm_store(const LatentNorm *norm, json_t *settings);
LatentNorm latent_norm_recall(const json_t *settings);

// In place, on [channels, rows, cols].
void latent_normalize(const LatentNorm *norm, float *latent, int64_t channels, int64_t rows, int64_t cols);
void latent_denormalize(const LatentNorm *norm, float *latent, int64_t channels, int64_t rows, int64_t cols);

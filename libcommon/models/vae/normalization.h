// Between a VAE's latents and the transformer's, which are ((z - shift) * scale - mean) / deviation. Only
// FLUX.2's VAE has the last two: its batch norm's, for each feature of a 2 x 2 patch.
#pragma once

#include "base/json.h"
#include "safetensors/safetensors.h"

enum { MAX_NORMALIZED_FEATURES = 512 };

typedef struct {
    double scale, shift;
    int64_t features; // 0, or 4 C, in the order (channel, row, column)
    double epsilon;   // added to the batch norm's variances
    float means[MAX_NORMALIZED_FEATURES], deviations[MAX_NORMALIZED_FEATURES];
} LatentNorm;

// Reads the means and deviations from the VAE's weights, if it has features.
bool latent_norm_read_statistics(LatentNorm *norm, const TensorFiles *files, Error *error);

// As a cache's settings, so that the trainer needs no VAE.
void latent_norm_store(const LatentNorm *norm, json_t *settings);
LatentNorm latent_norm_recall(const json_t *settings);

// In place, on [channels, rows, cols].
void latent_normalize(const LatentNorm *norm, float *latent, int64_t channels, int64_t rows, int64_t cols);
void latent_denormalize(const LatentNorm *norm, float *latent, int64_t channels, int64_t rows, int64_t cols);

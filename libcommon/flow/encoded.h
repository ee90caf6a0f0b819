// What the encoders left in a cache, as the transformer's users need to know it.
#pragma once

#include "cache-format/cache.h"
#include "model_files/source.h"
#include "models/transformer.h"

// Opens --model, or else the model that the cache remembers, and reads its transformer's config. `cache` may
// be NULL. Close the source even after a failure.
bool open_transformer(const ModelOptions *options, const Cache *cache, ModelSource **source,
                      TransformerConfig *config, Error *error);

// Fails, naming the tool to run, if the cache's latents or texts have other sizes than the transformer takes.
bool cache_matches_transformer(const Cache *cache, const TransformerConfig *config, Error *error);

// From the scale of the cache's VAE, in place.
void latent_to_transformer_scale(const Cache *cache, float *latent, int64_t count);

// `text` is [tokens, D] of `type`, and `pooled` [P]. Either may be NULL.
bool read_encoded_text(Cache *cache, const TransformerConfig *config, const char *caption, void *text,
                       DType type, float *pooled, Error *error);

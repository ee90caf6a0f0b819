// Turns an adapter and a prompt into a picture. The transformer and the VAE's decoder share one plan, and
// stay loaded while the adapters change.
#pragma once

#include "adapters/lora_file.h"
#include "cache-format/cache.h"
#include "flow/sampler.h"
#include "models/source.h"
#include "models/vae.h"

typedef struct {
    Runtime *runtime;
    bool started;
    ModelSource *base, *tuned; // the second is that of a fine-tuned transformer, while it is in use
    VaeConfig vae;
    json_t *ranks; // the highest that any adapter gives each module
    Lora *lora;
    Sampler sampler;
    Graph *decoder;
    int64_t latent_count, pixel_count;
    float *noise, *latent; // [C, H/8, W/8], in the transformer's scale
    float *pixels;         // [3, H, W], from -1 to 1
} Renderer;

// Checks that every adapter fits the model, and plans; it reads no weight. `config` outlives the renderer,
// which must be closed even after a failure.
bool renderer_open(Renderer *renderer, const RuntimeOptions *options, ModelSource *source,
                   const TransformerConfig *config, SamplerSettings settings, StringList adapters,
                   Error *error);
void renderer_close(Renderer *renderer); // accepts a zeroed one

// Loads what the next pictures are drawn with. `adapter` is one of those that the renderer was opened for,
// and `model` a folder with a fine-tuned transformer; each may be NULL.
bool renderer_use(Renderer *renderer, const char *model, const char *adapter, double scale, Error *error);

// Fills `noise`, `latent` and `pixels`. `prompts` are in the cache, and as many as the sampler takes.
bool renderer_draw(Renderer *renderer, Cache *cache, const char *const *prompts, uint64_t seed,
                   SamplerHook hook, void *context, Error *error);

bool renderer_write_png(const Renderer *renderer, const char *path, Error *error);
// The noise, the latent and the pixels, as safetensors.
bool renderer_write_dump(const Renderer *renderer, const char *path, Error *error);

// The models on the device. The transformer's graphs and the VAE's decoder share one plan, and stay loaded
// while the adapters change.
//
//     renderer_open(&renderer, &setup, &needs, error);
//     renderer_choose(&renderer, NULL, "lora.safetensors", error);
//     renderer_start(&renderer, error);
//     renderer_load_adapter(&renderer, 1, error);
//     renderer_draw(...), or loss_measure(&renderer.meter, ...)
#pragma once

#include "adapters/files/read.h"
#include "generate/generator.h"
#include "validate/loss.h"
#include "validate/setup.h"
#include "validate/targets.h"

typedef struct {
    StringList adapters;
    SamplerSettings *shapes; // of the pictures, each once
    int shape_count;
    bool loads_tuned_models; // in place of the base, for full fine-tunes
    const HeldOut **held_out;
    int64_t held_out_count;
} RendererNeeds;

void renderer_needs_add(RendererNeeds *needs, const Target *target); // which outlives them
void renderer_needs_picture(RendererNeeds *needs, const SamplerSettings *settings);
void renderer_needs_release(RendererNeeds *needs); // the arrays

typedef struct {
    const Setup *setup;
    Runtime *runtime;
    bool started;
    bool has_base_weights;
    ModelSource *tuned; // a fine-tuned transformer, while it is in use
    AdapterFile file;   // likewise; both stay open, so they outlast their names
    json_t *ranks;      // the highest that any adapter gives each module
    Adapter *adapter;   // has room for each of the files
    LossMeter meter;

    // The rest is zero unless it draws.
    VaeConfig vae;
    Generator *generators; // one for each shape
    int generator_count;
    const Generator *largest;
} Renderer;

// Plans, and reads no weight. `setup` outlives the renderer, which must be closed even after a failure.
bool renderer_open(Renderer *renderer, const Setup *setup, const RendererNeeds *needs, Error *error);
void renderer_close(Renderer *renderer); // accepts a zeroed one
const Graph *renderer_main_graph(const Renderer *renderer);

// Opens and checks the next target. `adapter` is one of those that the renderer was opened for, and `model`
// a folder with a fine-tuned transformer; each may be NULL. After a failure, another may be chosen.
bool renderer_choose(Renderer *renderer, const char *model, const char *adapter, Error *error);
bool renderer_start(Renderer *renderer, Error *error); // does nothing the second time
bool renderer_load_adapter(Renderer *renderer, double scale, Error *error);

// The picture's texts are in the cache, and its shape among the needs. Release the result even after a
// failure.
bool renderer_draw(Renderer *renderer, const Picture *picture, PassHook hook, void *context,
                   GeneratedPicture *result, Error *error);

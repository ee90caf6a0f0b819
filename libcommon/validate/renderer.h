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
#include "models/vae/vae.h"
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

void renderer_needs_add(RendererNeeds *needs, const Target *subject); // which outlives them
void renderer_needs_picture(RendererNeeds *needs, const SamplerSettings *settings);
void renderer_needs_release(RendererNeeds *needs); // the arrays

// The graphs for pictures of one shape.
typedef struct {
    Sampler sampler;
    Graph *decoder;
    int64_t latent_count, pixel_count;
} Canvas;

typedef struct {
    const Setup *setup;
    Runtime *runtime;
    bool started;
    bool has_base_weights;
    ModelSource *tuned;  // a fine-tuned transformer, while it is in use
    AdapterFile adapter; // likewise; both stay open, so they outlast their names
    json_t *ranks;       // the highest that any adapter gives each module
    Adapter *lora;
    LossMeter meter;

    // The rest is zero unless it draws.
    VaeConfig vae;
    Canvas *canvases;
    int canvas_count;
    Canvas *canvas;                    // that of the last picture; at first the largest
    int64_t latent_count, pixel_count; // of the largest
    float *noise, *latent;             // [C, H/8, W/8], in the transformer's scale
    float *pixels;                     // [3, H, W], from -1 to 1
} Renderer;

// Plans, and reads no weight. `setup` outlives the renderer, which must be closed even after a failure.
bool renderer_open(Renderer *renderer, const Setup *setup, const RendererNeeds *needs, Error *error);
void renderer_close(Renderer *renderer); // accepts a zeroed one
const Graph *renderer_main_graph(const Renderer *renderer);

// Opens and checks the next subject. `adapter` is one of those that the renderer was opened for, and `model`
// a folder with a fine-tuned transformer; each may be NULL. After a failure, another may be chosen.
bool renderer_choose(Renderer *renderer, const char *model, const char *adapter, Error *error);
bool renderer_start(Renderer *renderer, Error *error); // does nothing the second time
bool renderer_load_adapter(Renderer *renderer, double scale, Error *error);

// Fills `noise`, `latent` and `pixels`. The picture's texts are in the cache, and its shape among the needs.
bool renderer_draw(Renderer *renderer, const Picture *picture, PassHook hook, void *context, Error *error);

bool renderer_write_png(const Renderer *renderer, const char *path, Error *error);
// The noise, the latent and the pixels, as safetensors.
bool renderer_write_dump(const Renderer *renderer, const char *path, Error *error);

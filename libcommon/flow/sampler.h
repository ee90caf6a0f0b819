// Euler sampling: from pure noise to a latent, one pass of the transformer a step.
#pragma once

#include "flow/modulation.h"
#include "flow/timesteps.h"

typedef struct {
    int64_t width_px, height_px, text_tokens, steps;
    double guidance;
    SigmaSchedule schedule;
} SamplerSettings;

typedef struct {
    SamplerSettings settings;
    Runtime *runtime;
    Graph *graph;
    ModulationWindow window; // a row for each step
} Sampler;

// Adds its graphs to the runtime. `config` outlives the sampler.
Sampler sampler_create(Runtime *runtime, const FluxConfig *config, Lora *lora, SamplerSettings settings);
void sampler_release(Sampler *sampler); // accepts a zeroed one
int64_t sampler_host_bytes(const Sampler *sampler);

// Called after each step; sampling stops if it fails.
typedef bool (*SamplerHook)(void *context, Error *error);

// `text` is [text tokens, D] and `pooled` [P]. `latent` is [C, H/8, W/8]: noise before, and the result after.
bool sampler_run(Sampler *sampler, const float *text, const float *pooled, float *latent, SamplerHook hook,
                 void *context, Error *error);

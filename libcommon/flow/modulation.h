// Modulation ahead of time: the shifts, scales and gates of a window of samples, computed in one pass whose
// weights are never resident. The results wait on the host.
#pragma once

#include "adapters/lora.h"
#include "models/flux.h"

typedef struct {
    const FluxConfig *config;
    Graph *graph;
    int64_t samples, width;
    float *sigmas, *pooled; // [samples] and [samples, P], which the caller fills
    float *values;          // [samples, width], once evaluated
} ModulationWindow;

// Adds its graph to the runtime. `config` outlives the window.
ModulationWindow modulation_window_create(Runtime *runtime, const FluxConfig *config, Lora *lora,
                                          int64_t samples);
void modulation_window_release(ModulationWindow *window); // accepts a zeroed one
int64_t modulation_window_host_bytes(const ModulationWindow *window);

bool modulation_window_evaluate(ModulationWindow *window, Runtime *runtime, double guidance, Error *error);

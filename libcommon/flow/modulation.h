// Modulation ahead of time: the shifts, scales and gates of a window of samples, computed in one pass whose
// weights are never resident. The results wait on the host.
#pragma once

#include "adapters/adapter.h"
#include "models/transformer.h"

typedef struct {
    const TransformerConfig *config;
    Graph *graph;
    int64_t samples, width;
    float *sigmas, *pooled; // [samples] and [samples, P], which the caller fills
    float *values;          // [samples, width], once evaluated
} ModulationWindow;

// Adds its graph to the runtime. `config` outlives the window, and `lora` may be NULL.
ModulationWindow modulation_window_create(Runtime *runtime, const TransformerConfig *config, Adapter *lora,
                                          int64_t samples);
void modulation_window_release(ModulationWindow *window); // accepts a zeroed one
int64_t modulation_window_host_bytes(const ModulationWindow *window);

bool modulation_window_evaluate(ModulationWindow *window, Runtime *runtime, double guidance, Error *error);

// Writes the inputs of transformer_modulation, in any graph. `pooled` is [samples, P].
bool modulation_write_inputs(Runtime *runtime, const Graph *g, const TransformerConfig *config,
                             int64_t samples, const float *sigmas, const float *pooled, double guidance,
                             Error *error);

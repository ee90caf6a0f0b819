// Feeds the modulation graph, and runs it ahead of time: a window holds the shifts, scales and gates of many
// samples, computed in one pass whose weights need not be resident. The results wait on the host.
#pragma once

#include "adapters/adapter.h"
#include "flow/text.h"

// The inputs of the modulation graph, a row for each sample. The caller fills them.
typedef struct {
    const TransformerConfig *config;
    int64_t samples;
    float *sigmas;
    double *steps;  // from each sigma to the next, for a flow map; 0 unless it is sampled
    TextBatch text; // the vectors
} Conditioning;

// `config` outlives the result.
Conditioning conditioning_create(const TransformerConfig *config, int64_t samples);
void conditioning_release(Conditioning *conditioning); // accepts a zeroed one
bool conditioning_write(const Conditioning *conditioning, Runtime *runtime, const Graph *g, double guidance,
                        Error *error);

typedef struct {
    Conditioning inputs;
    Graph *graph;
    int64_t width;
    float *values; // [samples, width], once evaluated
} ModulationWindow;

// Adds its graph to the runtime. `config` outlives the window, and `adapter` may be NULL.
ModulationWindow modulation_window_create(Runtime *runtime, const TransformerConfig *config, Adapter *adapter,
                                          int64_t samples);
void modulation_window_release(ModulationWindow *window); // accepts a zeroed one
int64_t modulation_window_host_bytes(const ModulationWindow *window);

bool modulation_window_evaluate(ModulationWindow *window, Runtime *runtime, double guidance, Error *error);

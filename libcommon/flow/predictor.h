// The transformer's forward pass on one sample of one size, from a noisy latent to its velocity.
#pragma once

#include "adapters/adapter.h"
#include "flow/pass.h"

typedef struct {
    const TransformerConfig *config;
    PassShape shape;
    Runtime *runtime;
    Graph *graph;
} Predictor;

typedef struct {
    const float *latent;     // [C, H/8, W/8]
    const TextBatch *text;   // the sequences
    const float *modulation; // a row of a ModulationWindow
    const TokenLayout *layout;
} PredictorInputs;

// Called between passes; the work stops if it fails.
typedef bool (*PassHook)(void *context, Error *error);

// Adds its graph to the runtime. `config` outlives the predictor, `adapter` is not NULL, and the shape's
// batch is 1.
Predictor predictor_create(Runtime *runtime, const TransformerConfig *config, Adapter *adapter,
                           PassShape shape);

int64_t predictor_latent_count(const Predictor *predictor);
int64_t predictor_host_bytes(const Predictor *predictor); // with the layout

// `velocity` is shaped as the latent.
bool predictor_run(const Predictor *predictor, const PredictorInputs *inputs, float *velocity, Error *error);

// The validation loss: the velocity's mean squared error on held-out images. Noise levels and noise are the
// same for every adapter and run, so that a difference between two losses is a difference between their
// weights.
#pragma once

#include "flow/modulation.h"
#include "flow/predictor.h"
#include "validate/held_out.h"

enum { LOSS_LEVELS = 4 };

typedef struct {
    Runtime *runtime;
    const TransformerConfig *config;
    Adapter *adapter;
    int64_t text_tokens;
    ModulationWindow window;
    Predictor *predictors; // one for each bucket
    int predictor_count;
} LossMeter;

typedef struct {
    double mean, by_level[LOSS_LEVELS];
} Loss;

// Adds the graphs that these images need, to a meter whose first four fields are set.
bool loss_meter_prepare(LossMeter *meter, const HeldOut *held, Error *error);
void loss_meter_release(LossMeter *meter); // accepts a zeroed one
int64_t loss_meter_host_bytes(const LossMeter *meter);

// `hook` follows each pass. Fails if the loss is not finite.
bool loss_measure(LossMeter *meter, Cache *cache, const HeldOut *held, PassHook hook, void *context,
                  Loss *loss, Error *error);

// Writes "sigmas", the "loss", its parts "by_sigma", and each image's "noise.ID", as safetensors.
bool loss_write_dump(const LossMeter *meter, const HeldOut *held, const Loss *loss, const char *path,
                     Error *error);

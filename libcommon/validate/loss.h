// The validation loss: the velocity's mean squared error on held-out images. Noise levels and noise are the
// same for every adapter and run, so that a difference between two losses is a difference between their
// weights.
#pragma once

#include "validate/held_out.h"
#include "validate/setup.h"

enum { LOSS_LEVELS = 4 }; // noise levels for each image

typedef struct {
    const Setup *setup;
    PassHook hook; // follows each pass
    void *context;
    const Predictor *predictor;
    ModulationWindow window;
    int64_t most_latent_count; // of an image
} LossMeter;

typedef struct {
    double mean, by_level[LOSS_LEVELS];
} Loss;

// Adds to the predictor the graphs that these images need. The meter starts with only its first three fields
// set.
bool loss_meter_prepare(LossMeter *meter, Predictor *predictor, const HeldOut *held, Error *error);
void loss_meter_release(LossMeter *meter);             // accepts a zeroed one
int64_t loss_meter_host_bytes(const LossMeter *meter); // without the predictor's

// Fails if the loss is not finite.
bool loss_measure(LossMeter *meter, Runtime *runtime, const HeldOut *held, Loss *loss, Error *error);

// Writes "sigmas", the "loss", its parts "by_sigma", and each image's "noise.ID", as safetensors.
bool loss_write_dump(const LossMeter *meter, const HeldOut *held, const Loss *loss, const char *path,
                     Error *error);

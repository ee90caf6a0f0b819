// AdamW with clipping, over all parameters at once, and the learning rate's schedule.
#pragma once

#include "train/options.h"

// Adds the update's graph to the runtime. Every parameter must have been declared.
Graph *optimizer_build(Runtime *runtime);

// Applies update number `update`, from 1, and clears the gradient. Gives the gradient's norm before clipping;
// if that is not finite, nothing else has changed.
bool optimizer_step(Runtime *runtime, const Graph *g, const Recipe *recipe, int64_t update,
                    double learning_rate, float *gradient_norm, Error *error);

// For step `step` of `total_steps`, from 1. As in diffusers, a warm-up starts at 0.
double scheduled_learning_rate(const Recipe *recipe, int64_t step, int64_t total_steps);

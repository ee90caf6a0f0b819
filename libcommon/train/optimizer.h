// The optimizers and the weights' average, as graphs over all parameters, and the learning rate's schedule.
// docs/optimizers.md describes them.
#pragma once

#include "train/options.h"

typedef struct {
    Runtime *runtime;
    const Recipe *recipe;
    Graph *update;
    Graph *start; // NULL if no state starts from the weights
} Optimizer;

// Whether a full fine-tune in bf16 keeps an fp32 master and gradient.
bool optimizer_needs_fp32(OptimizerKind kind);

// Adds its graphs to the runtime, which owns them. Every parameter must have been declared.
Optimizer optimizer_build(Runtime *runtime, const Recipe *recipe);

// For a new run, once the weights have their starting values. A checkpoint brings its own state instead.
bool optimizer_start(const Optimizer *optimizer, Error *error);

// Applies update number `update`, from 1, and clears the gradient. Gives the gradient's norm before clipping;
// if that is not finite, nothing else has changed.
bool optimizer_step(const Optimizer *optimizer, int64_t update, double learning_rate, float *gradient_norm,
                    Error *error);

// For step `step` of `total_steps`, from 1. As in diffusers, a warm-up starts at 0.
double scheduled_learning_rate(const Recipe *recipe, int64_t step, int64_t total_steps);

// The optimizers and the weights' average, as graphs over all parameters, and the learning rate's schedule.
// docs/reference/training.md describes them.
#pragma once

#include "train/options.h"

typedef struct {
    Runtime *runtime;
    const Recipe *recipe;
    Graph *update; // NULL if it has joined the passes
    Graph *start;  // NULL if no state starts from the weights
} Optimizer;

// Whether a full fine-tune in bf16 keeps an fp32 master and gradient.
bool optimizer_needs_fp32(OptimizerKind kind);

// A pass that is a whole step, on one rank and with no loss scale, can update each parameter as soon as its
// gradient is ready, and then the gradient takes almost no memory. Every pass joins, or none.
bool optimizer_can_join_pass(const Recipe *recipe);
void optimizer_join_pass(Graph *pass, const Recipe *recipe);

// Adds its graphs to the runtime, which owns them. Every parameter must have been declared.
Optimizer optimizer_build(Runtime *runtime, const Recipe *recipe);

// For a new run, once the weights have their starting values. A checkpoint brings its own state instead.
bool optimizer_start(const Optimizer *optimizer, Error *error);

// Queues `g`, the update graph or a joined pass whose own inputs are written, as update number `update`,
// from 1. That clears the gradient. Once reads are finished, `gradient_norm` is the norm before clipping; if
// it is not finite nothing else has changed, or in a joined pass, no parameter whose own gradient was not.
bool optimizer_queue(const Optimizer *optimizer, const Graph *g, int64_t update, double learning_rate,
                     float *gradient_norm, Error *error);

// For step `step` of `total_steps`, from 1. As in diffusers, a warm-up starts at 0.
double scheduled_learning_rate(const Recipe *recipe, int64_t step, int64_t total_steps);

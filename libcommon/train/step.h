// One training step of a started trainer: its micro-batches, then the update.
#pragma once

#include "train/trainer.h"

typedef struct {
    double loss; // the mean of the samples' mean losses
    double learning_rate;
    float gradient_norm; // before clipping; if it is not finite, the update was skipped
} StepResult;

// Leaves the step's gradient in STATE_GRADIENT. Given `predictions`, which is for a step of one bucket, it
// fills them: [samples, C, H/8, W/8].
bool step_accumulate(Trainer *trainer, StepResult *result, float *predictions, Error *error);
// Applies that gradient, and moves the trainer to the next step.
bool step_update(Trainer *trainer, StepResult *result, Error *error);

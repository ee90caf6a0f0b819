// One training step of a started trainer: its micro-batches, then the update.
#pragma once

#include "train/trainer.h"

typedef struct {
    double loss; // the mean of the samples' mean losses
    double learning_rate;
    float gradient_norm; // before clipping; if it is not finite, the update was skipped
    double flops;        // that this rank's passes need, without what is recomputed
    double data_seconds; // spent waiting for the loader
    bool try_again;      // after step_update: the loss scale was too high, and both halves are to be repeated
} StepResult;

// Takes the step, and moves the trainer to the next. The host waits for the device once, at the end.
// After a failure, the state is still that of `at` only if the trainer cache_read_failed.
bool step_take(Trainer *trainer, StepResult *result, Error *error);

// Every rank of a starved trainer calls this, rank 0 once it has saved. It returns false, and leaves the
// cause in `error`.
bool step_end_starved(Trainer *trainer, Error *error);

// A step in two halves, for a step of one bucket whose updates have not joined its pass. The first leaves
// the gradient in STATE_GRADIENT, and fills this rank's part of `predictions`: [samples, C, H/8, W/8].
bool step_accumulate(Trainer *trainer, StepResult *result, float *predictions, Error *error);
bool step_update(Trainer *trainer, StepResult *result, Error *error);

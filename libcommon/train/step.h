// Takes training steps: feeds each micro-batch to its pass, then runs the update.
#pragma once

#include "checkpoint/checkpoint.h"
#include "train/loader.h"
#include "train/step_graphs.h"

typedef struct {
    Runtime *runtime;
    const TrainOptions *options;
    const TrainData *data;
    StepGraphs *graphs;
    Order order; // this thread's
    RunPosition at;
    int overflows; // tries at the next step that overflowed their loss scale

    RankSplit split;
    Loader *loader;
    const MicroBatch *staged; // the next one, if its inputs are already on their way to the device

    float *losses; // of each token of a step, on their way to the host
    int64_t loss_count;

    int64_t window_start; // the local index of the modulation window's first sample, or -1
    int64_t windows_evaluated;
    double window_seconds; // spent on those

    // Some rank could not read the cache. The step after `at` cannot be taken, but the state can be saved.
    bool cache_read_failed;
    bool read_failed_here; // on this rank, with this error:
    Error read_error;
} Stepper;

// What it is given outlives it. The graphs may be built later.
Stepper stepper_create(const TrainModel *model, const TrainData *data, StepGraphs *graphs);
void stepper_release(Stepper *stepper); // accepts a zeroed one

// Starts the loader, or starts it again, at the step after `at`. The graphs must be planned.
bool stepper_start_loader(Stepper *stepper, Error *error);

typedef struct {
    double loss; // the mean of the samples' mean losses
    double learning_rate;
    UpdateResult update;
    double flops;        // that this rank's passes need, without what is recomputed
    double data_seconds; // spent waiting for the loader
    bool try_again;      // after step_update: the loss scale was too high, and both halves are to be repeated
} StepResult;

// Takes the step, and advances `at`. The host waits for the device once, at the end.
// After a failure, the state is still that of `at` only if cache_read_failed is set.
bool step_take(Stepper *stepper, StepResult *result, Error *error);

// After cache_read_failed every rank calls this, rank 0 once it has saved. It returns false, and leaves the
// cause in `error`.
bool step_end_after_failed_read(Stepper *stepper, Error *error);

// A step in two halves, for a step of one bucket whose update is not fused. The first leaves
// the gradient in STATE_GRADIENT, and fills this rank's part of `predictions`: [samples, C, H/8, W/8].
bool step_accumulate(Stepper *stepper, StepResult *result, float *predictions, Error *error);
bool step_update(Stepper *stepper, StepResult *result, Error *error);

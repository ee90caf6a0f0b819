// Decides where a run starts, from what its output folder already holds. It changes nothing.
#pragma once

#include "checkpoint/checkpoint.h"
#include "train/model.h"

typedef struct {
    Checkpoint checkpoint; // to go on from; its path is NULL if there is none
    int64_t step;          // that the folder's run has reached: the checkpoint's, or a finished run's
    int64_t micro_batch;   // samples in the checkpoint's passes, or 0
    bool diverges;         // whether what the folder holds past that step came from other settings
} Resume;

// Fails with a usage error if the folder holds a run that this one would spoil. Close the checkpoint even
// then. `settings` are this run's, and may get the model's hash.
bool resume_find(const TrainModel *model, json_t *settings, Resume *resume, Error *error);

// Puts the model, the data and the step's graphs together. It knows nothing of the output folder.
//
//     trainer_open(&trainer, ...);  trainer_plan(...);  trainer_start(...);
//     step_take(&trainer.stepper, ...);
#pragma once

#include "train/batch_plan.h"
#include "train/step.h"

// Its parts point to each other, so it must not be copied.
typedef struct {
    TrainOptions *options;
    json_t *inheritable; // the options as they were given (train/output/inherit.h)
    Cache *cache;        // NULL if a plan or benchmark has none
    TrainModel model;
    TrainData data;
    StepGraphs graphs;
    Stepper stepper;
} Trainer;

// Opens the cache, the model and the device, resolves the options, and builds provisional graphs, which show
// what is trained. It reads no weight. Close the trainer even after a failure.
bool trainer_open(Trainer *trainer, TrainOptions *options, Error *error);
void trainer_close(Trainer *trainer);

// Chooses the batch plan, builds its graphs and plans their memory. It fails as runtime_plan does, naming the
// flags that would fit.
bool trainer_plan(Trainer *trainer, JobNeeds job, Error *error);

// Loads the model, and the trained state from `checkpoint`, or if that is NULL its starting values.
bool trainer_start(Trainer *trainer, const Checkpoint *checkpoint, Error *error);

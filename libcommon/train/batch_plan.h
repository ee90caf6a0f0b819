// Makes the choices that change a step's graphs, and so come before the engine's own plan: how many samples a
// pass takes, and whether the update is fused into it. They change rounding at most. Each is tried by
// building its graphs and planning them.
//
//     BatchRequest request = batch_request(model, data, cache, job);
//     BatchPlan plan = batch_plan_choose(&request);
#pragma once

#include "train/step_graphs.h"

// What a run, a dump or a benchmark adds to the trainer's own needs.
typedef struct {
    int64_t host_bytes, disk_bytes;
    const char *spill_folder;    // or NULL
    int64_t resumed_micro_batch; // of the run that is being resumed, or 0
} JobNeeds;

// A plain value: to ask "what if", copy it and change the copy.
typedef struct {
    const TrainModel *model;
    TrainData data; // a shallow copy
    Recipe recipe;
    JobNeeds job;
    int64_t micro_batch; // or 0 for any that divides a rank's samples in a step
    Recompute recompute;
    int64_t reserved_bytes; // of the device
} BatchRequest;

typedef struct {
    int64_t micro_batch;
    bool fuses_update;
    int64_t reserved_bytes;
    Candidate cost; // of a step; its time is infinite if nothing fits
    char *remedy;   // if nothing fits, the flags that would, which the caller frees; or NULL
} BatchPlan;

// As the model's options ask. `cache` may be NULL.
BatchRequest batch_request(const TrainModel *model, const TrainData *data, Cache *cache, JobNeeds job);

// Logs what the user should know of the choice. The trials replace any graphs in the model's runtime.
BatchPlan batch_plan_choose(const BatchRequest *request);

// What to ask of the engine for graphs that follow the plan.
RuntimeNeeds batch_plan_needs(const BatchRequest *request, const BatchPlan *plan, const StepGraphs *graphs);

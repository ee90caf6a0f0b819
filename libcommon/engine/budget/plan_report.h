// Tells the user about a plan: the output of --plan, and warnings.
#pragma once

#include "engine/budget/budget.h"
#include "engine/budget/forecast.h"

// A plan, and what the report needs besides, for a step that runs `passes` passes of `micro_batch` samples.
typedef struct {
    const Budget *budget;
    const Plan *plan;
    bool fits;
    DType precision;
    BasePrecision base;
    int64_t disk_bytes; // besides a spill file
    int64_t passes, micro_batch;
    Cost cost;
    const WeightStore *store;
    // Only a training run has these. Its disk figure counts the model too, and it has a time if it fits.
    const RunMix *mix;
    Forecast forecast;
} PlanReport;

// As a table, or as a line of JSON.
void plan_report_print(const PlanReport *report, bool json);

// Warns if the plan streams from the disk, for lack of host memory.
void plan_report_warn_of_disk(const Budget *budget, const Plan *plan);

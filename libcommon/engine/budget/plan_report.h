// What --plan prints.
#pragma once

#include "engine/budget/budget.h"

// Of a step that runs `passes` passes of `micro_batch` samples.
typedef struct {
    bool fits;
    DType precision;
    int64_t disk_bytes; // besides a spill file
    Cost cost;
    int64_t passes, micro_batch;
    BasePrecision base;
} PlanReport;

// As a table, or as a line of JSON.
void plan_report_print(const PlanReport *report, const Budget *budget, const Plan *plan, bool json);

// What --plan prints.
#pragma once

#include "engine/plan.h"

typedef struct {
    bool fits;
    const char *device;
    DType precision;
    int64_t budget_bytes, device_bytes, host_bytes, disk_bytes;
    int64_t passes, micro_batch; // a step runs the program this often, on this many samples
} PlanReport;

// A table, or one line of JSON.
void plan_report_print(const PlanReport *report, const Plan *plan, const Program *program, bool json);

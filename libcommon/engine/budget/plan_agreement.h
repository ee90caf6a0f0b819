// Makes the ranks of one run arrive at the same plan: they agree on its inputs, then compare the results.
// Every rank makes both calls for each plan that it tries.
#pragma once

#include "engine/budget/budget.h"

// Narrows the budget to what every rank can meet, and takes rank 0's speeds.
bool plan_agree_on_inputs(Budget *budget, DeviceSpeed *speed, Error *error);
// Clears `*fits` unless the plan fits on every rank. Fails if their plans differ.
bool plan_agree_on_result(const Plan *plan, const DeviceInfo *device, bool *fits, Error *error);

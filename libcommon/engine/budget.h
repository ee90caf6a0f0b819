// What --memory-budget allows, and what a plan comes to once all that is not in the arena is counted.
#pragma once

#include "engine/plan.h"

typedef struct {
    int64_t requested_bytes; // --memory-budget, or 0
    int64_t free_bytes;      // of the device; on a CPU, this process's share of the host
    int64_t limit_bytes;     // the smaller of the two
    int64_t outside_bytes;   // what counts against the limit besides the arena
    int64_t process_bytes;   // host memory besides the arena and the pinned ring
    int64_t host_free_bytes;
} Budget;

// Looks at the process and the machine. `caller_bytes` is host memory that is still to be allocated.
Budget budget_measure(const DeviceInfo *device, int64_t requested_bytes, int64_t caller_bytes);

int64_t budget_device_bytes(const Budget *budget, const Plan *plan);
int64_t budget_host_bytes(const Budget *budget, const DeviceInfo *device, const Plan *plan);

// Fails with what is needed and the remedy, unless the plan fits. The host is checked if `check_host`.
bool budget_check(const Budget *budget, const DeviceInfo *device, const Plan *plan, bool check_host,
                  const char *remedy, Error *error);

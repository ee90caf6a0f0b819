// What --memory-budget allows, and what a plan comes to once all that is not in the arena is counted.
#pragma once

#include "engine/plan/plan.h"

typedef struct {
    const DeviceInfo *device;
    bool is_described;       // by --gpu, so this host's memory and disk say nothing
    int64_t requested_bytes; // --memory-budget, or 0
    int64_t reserved_bytes;  // left to another process
    int64_t caller_bytes;    // host memory that is still to be allocated
    const char *spill_folder;
} BudgetRequest;

typedef struct {
    BudgetRequest request;
    int64_t free_bytes;    // of the device; on a CPU, this process's share of the host
    int64_t limit_bytes;   // that less the reserve, or what was requested if that is less
    int64_t outside_bytes; // what counts against the limit besides the arena
    int64_t process_bytes; // host memory besides the arena, the pinned rings and the spill
    int64_t host_free_bytes;
    int64_t idle_bytes, host_idle_bytes; // what would be free if no other process held any
} Budget;

// Looks at the process and the machine.
Budget budget_measure(const BudgetRequest *request);

// A plan's whole use of each.
typedef struct {
    int64_t device_bytes, host_bytes;
    int64_t spill_file_bytes; // 0 unless the spill is a file
    bool reads_disk;          // the streamed weights cannot all stay in the page cache
} Footprint;

Footprint budget_footprint(const Budget *budget, const Plan *plan);

// Fails with what is needed and the remedy, unless the plan fits; with "try again" if it would once other
// processes have ended. `remedy` may be NULL.
bool budget_check(const Budget *budget, const Plan *plan, const char *remedy, Error *error);

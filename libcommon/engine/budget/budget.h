// The memory budget: how much a plan may use on this machine, or on a GPU of the built-in table, what a plan
// uses once everything outside the arena is counted, and the error for one that does not fit.
#pragma once

#include "engine/plan/plan.h"

// Keeps a part of a GPU's memory free for the desktop that shares it, or as much as DIT_CUDA_HEADROOM says:
// moves it from free_bytes to headroom_bytes, and logs that.
bool budget_leave_headroom(DeviceInfo *gpu, Error *error);

typedef struct {
    const DeviceInfo *device;
    bool is_hypothetical;     // the GPU comes from --gpu, so this host's memory and disk do not count
    int64_t requested_bytes;  // --memory-budget, or 0
    int64_t reserved_bytes;   // --reserve: device memory to leave free
    int64_t caller_bytes;     // host memory that is still to be allocated
    const char *spill_folder; // a fallback for the spill file, or NULL; budget_measure puts its choice here
    int64_t requested_host_bytes; // --host-memory, or 0

    // budget_measure sets the rest.
    int64_t free_bytes;      // of the device; on a CPU, this process's share of the host
    int64_t limit_bytes;     // free_bytes less the reserve, or what was requested if that is less
    int64_t overhead_bytes;  // the part of the limit that the arena cannot have: the driver's, or on a CPU
                             // process_bytes
    int64_t process_bytes;   // host memory besides the arena, the pinned rings and the spill area
    int64_t host_free_bytes; // what this process holds, plus its share of the host's available memory
    int64_t idle_bytes, host_idle_bytes; // the two free sizes, if no other process held any memory
    HostBudget host;
    int64_t host_floor_bytes; // pinning stops if other processes leave the host less than this available
} Budget;

// Measures the process and the machine.
void budget_measure(Budget *budget);

// All the memory and temporary disk that a plan uses.
typedef struct {
    int64_t device_bytes, host_bytes;
    int64_t spill_file_bytes; // 0 unless the spill area is a file
    bool reads_disk;          // the streamed weights do not all fit in the page cache
    // The --host-memory that keeps the spill area and every streamed weight off the disk; 0 if there are
    // none.
    int64_t off_disk_host_bytes;
} Footprint;

Footprint budget_footprint(const Budget *budget, const Plan *plan);

// Unless the plan fits, fails with what it needs and the remedy, which may be NULL. The status is "try again"
// if it would fit once other processes have ended.
bool budget_check(const Budget *budget, const Plan *plan, const char *remedy, Error *error);

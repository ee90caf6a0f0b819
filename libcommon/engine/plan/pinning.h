// Divides the host's memory among what a plan keeps off the device. The spill area comes first, then pinned
// copies of the frozen weights that stream in each step, then those of graphs that run rarely. A weight that
// is not pinned comes from its files: through the page cache while that has room, and else from the disk.
// The choice changes no program, only the price of its copies.
#pragma once

#include "engine/plan/persistent.h"

// Of one rank.
typedef struct {
    bool spills_to_file;
    int64_t pinned_bytes; // of frozen weights
    int64_t file_bytes;   // of all the weights whose home is the files, pinned or not
    bool reads_disk;      // in each step
} HostPlan;

// Sets the copy_kind of each offloaded tensor, and of the list. The sizes are those of the plan so far.
HostPlan pinning_choose(PersistentList *list, const PlanRequest *request, int64_t spill_bytes,
                        int64_t arena_bytes);

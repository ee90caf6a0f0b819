// The choices about a step that change its graphs, and so come before the engine's own: how many samples a
// pass takes, and whether the updates join it. They change rounding at most. Each is tried by planning it.
#pragma once

#include "train/trainer.h"

typedef struct {
    int64_t host_bytes;       // what the caller will hold beyond the trainer's own
    int64_t disk_bytes;       // what it will write
    const char *spill_folder; // or NULL
    int64_t kept_micro_batch; // of the run that is being resumed, or 0
} LayoutRequest;

// Builds the trainer's graphs for the best layout, binds them and plans them. It fails as runtime_plan does,
// naming the flags that would fit.
bool layout_plan(Trainer *trainer, const LayoutRequest *request, Error *error);

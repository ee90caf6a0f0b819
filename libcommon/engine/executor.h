// Runs a plan on a device. It holds the arena and has no policy: every choice was the planner's.
#pragma once

#include "engine/plan.h"

typedef struct Executor Executor;

// Allocates, shows each call to the back end, zeroes the states and loads the resident weights. The device,
// store and plan outlive the executor, which must be closed even if this fails.
bool executor_open(Device *device, WeightStore *store, const Plan *plan, Executor **executor, Error *error);
void executor_close(Executor *executor); // accepts NULL

// Loads the resident and the trained weights again, from their present sources.
bool executor_load(Executor *executor, Error *error);

// Queues the program's entries.
bool executor_run(Executor *executor, const Program *program, Error *error);

// Elements in the arena.
typedef struct {
    int64_t offset;
    DType type;
    int64_t count;
} ArenaRange;

// Both convert, and are ordered with the programs.
bool executor_write(Executor *executor, ArenaRange range, const void *data, DType type, Error *error);
bool executor_read(Executor *executor, ArenaRange range, void *data, DType type, Error *error);

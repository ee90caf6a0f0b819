// Runs a plan's programs on a device. It has no policy: every choice was the planner's.
#pragma once

#include "engine/run/profile.h"
#include "engine/run/storage.h"

typedef struct Executor Executor;

// Allocates, shows each call to the back end, zeroes the states and loads the weights. The arguments are
// storage_open's. Close it even after a failure.
bool executor_open(Device *device, const WeightStore *store, const Plan *plan, StorageOptions options,
                   Executor **executor, Error *error);
void executor_close(Executor *executor); // accepts NULL

Storage *executor_storage(Executor *executor);

// Queues the program's entries. With `ends_step`, those that sum a whole gradient over the ranks too. With a
// profile it waits for each entry, and adds its time.
bool executor_run(Executor *executor, const Program *program, bool ends_step, Profile *profile, Error *error);

// What streaming has taken of the host's time so far, without its waits for a GPU.
double executor_streaming_seconds(const Executor *executor);

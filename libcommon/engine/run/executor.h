// Runs a plan's programs on a device. It has no policy: the planner has made every choice.
#pragma once

#include "engine/run/profile.h"
#include "engine/run/storage.h"

typedef struct {
    Storage storage;
    // The programs' events, and then one more that orders the two streams between programs.
    DeviceEvent **events;
    int event_count;
    double streaming_seconds; // that the host has spent in fetches and stores
} Executor;

// First fill in `storage` as storage_open asks. This opens it, warms up each op, zeroes the states and
// loads the weights. Close it even after a failure.
bool executor_open(Executor *executor, Error *error);
void executor_close(Executor *executor); // accepts a zeroed one

// Queues the program's instructions; those that all-reduce the gradient only with `ends_step`. With a
// profile, it waits for each instruction and records its time.
bool executor_run(Executor *executor, const Program *program, bool ends_step, Profile *profile, Error *error);

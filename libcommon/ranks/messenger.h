// The one thread that calls MPI. It carries out the queued exchanges while the main thread computes, sleeps
// between its polls, and runs the watchdog (ranks/watch.h). It also defines the calls of ranks.h that reach
// it.
#pragma once

#include "ranks/ranks.h"

// Loads MPI and joins the job, within `seconds`. It sets all of ranks_place() but the cores.
bool messenger_start(const char *launcher, double seconds, Error *error);
void messenger_set_cores(int cores);

// After a last exchange that all ranks have finished. It does nothing if MPI is not running.
void messenger_finish(void);
// After a failure: returns once it has been printed, here or by another rank, with the job's exit status.
int messenger_finish_failed(const Error *error);

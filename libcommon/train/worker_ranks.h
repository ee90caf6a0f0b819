// A run on several ranks. Rank 0 alone writes the output folder, and decides where the run starts. The
// others, the workers, take the same steps, and send it their shards when it saves.
#pragma once

#include "train/output/resume.h"
#include "train/trainer.h"

// The whole run, on a rank other than 0.
bool worker_rank_run(Trainer *trainer, Error *error);

// Sends the workers the step, micro-batch and checkpoint path that rank 0 has found. It fails if another rank
// was given another run.
bool worker_ranks_start(const Trainer *trainer, const json_t *settings, Resume *resume, Error *error);

// What signals have asked of any rank since the last step.
typedef struct {
    bool save, stop;
} SignalRequests;

// Every rank calls this after each step, and then runtime_serve_shards. Requests wait for a step at
// which rank 0 `can_save`.
bool worker_ranks_take_requests(bool can_save, SignalRequests *requests, Error *error);

// A run on several ranks. Rank 0 alone writes the output folder, and decides where the run starts. The others
// follow it: they take the same steps, and lend it their shards when it saves.
#pragma once

#include "train/output/resume.h"
#include "train/trainer.h"

// The whole run, on a rank other than 0.
bool worker_ranks_follow(Trainer *trainer, const Options *parsed, Error *error);

// Rank 0 calls this once it has found where the run starts. It fails if another rank was given another run.
bool worker_ranks_start(const Trainer *trainer, const json_t *settings, Resume *resume, Error *error);

// What signals have asked of any rank since the last step.
typedef struct {
    bool save, stop;
} Requests;

// Every rank calls this after each step, and then runtime_serve_shards. Requests wait for a step at which
// rank 0 `can_save`.
bool worker_ranks_take_requests(bool can_save, Requests *requests, Error *error);

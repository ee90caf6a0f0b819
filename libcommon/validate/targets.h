// Turns dit-validate's arguments into targets: the adapters and models to validate, and where their results
// go. A lone file is one that is no save of a run.
#pragma once

#include "validate/options.h"

typedef struct {
    char *adapter; // its file, or NULL
    char *model; // a folder that holds a fine-tuned transformer/, or NULL; with neither, it is the base model
    int64_t step; // in its run; -1 for a lone file
    bool is_ema;
    char *key;        // its path within its run, or from the root; "" for the base model
    char *output_dir; // its run's folder, or else --output-dir
    char *origin;     // for a lone file in a run's folder, that folder; else NULL
    char *pictures;   // a folder in the validation folder of `output_dir`
} Target;

typedef struct {
    Target *items;
    int64_t count;
    int runs_under_way, runs_failed; // a run counts as under way until it has finished or failed
    const char *pruned;              // an argument that names a checkpoint which the trainer has removed
    const char *unstarted;           // an argument that names no run yet
} TargetList;

// A run's targets are its adapters or full checkpoints, newest first and each followed by its EMA, and then
// the base model. A run that has not started has none. They replace those in the list, which starts zeroed.
// Release it even after a failure.
bool targets_find(const ValidateOptions *options, TargetList *targets, Error *error);
void targets_release(TargetList *targets);

// The folder of the first run that one of them belongs to or lies in, or NULL.
const char *targets_first_run(const TargetList *targets);

static inline const char *target_path(const Target *target) {
    return target->model ? target->model : target->adapter;
}

bool target_is_at(const Target *target, const char *output_dir);

// The trigger word that its file records, as a new string; or NULL.
char *target_trigger(const Target *target);

// What dit-validate's arguments stand for: the adapters to look at, and where their results go.
#pragma once

#include "validate/options.h"

#define VALIDATION_FOLDER "validation"

typedef struct {
    char *adapter; // its file, or NULL
    char *model; // a folder that holds a fine-tuned transformer/, or NULL; with neither, it is the base model
    int64_t step; // in its run; -1 for a lone file
    bool is_average;
    char *key;      // its path within its run, or from the root; "" for the base model
    char *home;     // its run, or else --output-dir
    char *origin;   // for a lone file in a run's folder, that folder; else NULL
    char *pictures; // a folder in the home's VALIDATION_FOLDER
} Target;

typedef struct {
    Target *items;
    int64_t count;
    int runs_under_way, runs_failed; // a run that has not started, or was stopped, is under way
    const char *pruned;              // an argument that names a checkpoint which the trainer has removed
    const char *unstarted;           // one that is no run yet
} TargetList;

// A run gives its adapters or its full checkpoints, newest first and each before its average, and then the
// base model; one that has not started gives nothing. Release the list even after a failure.
bool targets_find(const ValidateOptions *options, TargetList *subjects, Error *error);
void targets_release(TargetList *subjects);

// The folder of the first run that one of them belongs to or lies in, or NULL.
const char *targets_first_run(const TargetList *subjects);

static inline const char *subject_path(const Target *subject) {
    return subject->model ? subject->model : subject->adapter;
}

bool subject_is_at(const Target *subject, const char *home);

// The trigger word that its file records, as a new string; or NULL.
char *subject_trigger(const Target *subject);

// Its status.json: a new object, or NULL.
json_t *run_status(const char *run);

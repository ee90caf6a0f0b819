// What dit-validate's arguments stand for: the adapters to render, and where their pictures go.
#pragma once

#include "validate/options.h"

typedef struct {
    char *adapter; // its file, or NULL
    char *model; // a folder that holds a fine-tuned transformer/, or NULL; with neither, it is the base model
    int64_t step;     // in its run; -1 for a lone file
    char *run;        // the run's folder; NULL for a lone file
    char *validation; // the folder that is locked while it is rendered
    char *pictures;   // inside that one
} Subject;

typedef struct {
    Subject *items;
    int64_t count;
} SubjectList;

// A run gives its adapters or its full checkpoints, newest first, and then the base model; one that has not
// started gives nothing. Release the list even after a failure.
bool subjects_find(const ValidateOptions *options, SubjectList *subjects, Error *error);
void subjects_release(SubjectList *subjects);

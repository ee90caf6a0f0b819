// Faults that concern one adapter or one run. The rest of the work goes on, and the tool then fails.
#pragma once

#include "validate/targets.h"

enum { REMEMBERED_FAILURES = 1024 };

// It holds no pointers, so that a round's subprocess can return it in shared memory.
typedef struct {
    Hash paths[REMEMBERED_FAILURES]; // of what has failed, and is not tried again
    int count;
    Error last;
} Failures;

// Each failure is reported once. The latest is kept for the tool's final error, and the one before it is
// logged as a warning.
void failures_add(Failures *failures, const char *path, const Error *error);
// The same for a target, except that a checkpoint which the trainer has pruned meanwhile only gets a note.
void failures_add_target(Failures *failures, const Target *target, const Error *error);
bool failures_have_target(const Failures *failures, const Target *target);

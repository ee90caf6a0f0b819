// Faults that concern one adapter or one run. The rest of the work goes on, and the tool then fails.
#pragma once

#include "validate/targets.h"

enum { REMEMBERED_FAILURES = 1024 };

// Without pointers, so that a round's process can hand it back.
typedef struct {
    Hash paths[REMEMBERED_FAILURES]; // of what has failed, and is not tried again
    int count;
    Error last;
} Failures;

// Each is reported once: the last by the tool, the others here.
void failures_add(Failures *failures, const char *path, const Error *error);
// It is no fault that a checkpoint was pruned while it waited.
void failures_add_target(Failures *failures, const Target *target, const Error *error);
bool failures_have_target(const Failures *failures, const Target *target);

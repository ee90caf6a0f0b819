// Time by kind of work, for --profile.
#pragma once

#include "engine/plan/program.h"

typedef struct {
    const char *name;
    int64_t calls, bytes;
    double seconds, flops;
} ProfileRow;

// After a row for each op.
enum { PROFILE_ADAPTER_PRODUCTS = OP_COUNT, PROFILE_STREAMING, PROFILE_COLLECTIVES, PROFILE_ROWS };

typedef struct {
    ProfileRow rows[PROFILE_ROWS];
} Profile;

void profile_add(Profile *profile, const Program *program, const Entry *entry, double seconds);

// To standard error, the slowest first, for one of `steps` steps.
void profile_print(const Profile *profile, int64_t steps);

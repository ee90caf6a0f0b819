// Time by kind of work, for --profile.
#pragma once

#include "engine/plan/program.h"

typedef struct {
    const char *name;
    int64_t calls, bytes;
    double seconds, flops;
} ProfileRow;

// The rows that follow those of the op kinds.
enum { PROFILE_ADAPTER_PRODUCTS = OP_COUNT, PROFILE_STREAMING, PROFILE_COLLECTIVES, PROFILE_ROWS };

typedef struct {
    ProfileRow rows[PROFILE_ROWS];
} Profile;

void profile_add(Profile *profile, const Program *program, const Instruction *instr, double seconds);

// Prints the mean of `steps` steps to standard error, the slowest row first.
void profile_print(const Profile *profile, int64_t steps);

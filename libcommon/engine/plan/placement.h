// Gives offsets to ranges of memory whose lifetimes are known, so that no two overlap while both are alive.
#pragma once

#include <stdint.h>

enum { ARENA_ALIGNMENT = 256 };

typedef struct {
    int first, last; // inclusive times
    int64_t bytes;
    int64_t offset; // the result, a multiple of ARENA_ALIGNMENT
} Lifetime;

// The most that is alive at once, which no placement can beat. It takes far less time than placing.
int64_t lifetimes_peak(const Lifetime *lifetimes, int count);

// Returns the bytes that all of them take.
int64_t place_lifetimes(Lifetime *lifetimes, int count);

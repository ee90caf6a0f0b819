// The planner's lever on holdings: an order in which they give up their room on the device, and the layout
// that results when the first so many have.
#pragma once

#include "engine/plan/persistent.h"

typedef struct {
    int holding;
    bool shards; // the other ranks give up their copies; otherwise it leaves the device
} Concession;

typedef struct {
    Holdings *holdings;
    const WeightStore *store;
    int ranks;
    Concession *order;
    int count, made;
} Residency;

Residency residency_create(Holdings *holdings, const WeightStore *store, int ranks);
void residency_release(Residency *residency);

// Makes the first `count` concessions and takes back the rest, by changing the holdings.
void residency_concede(Residency *residency, int count);

// What has this home, on the rank that keeps most.
int64_t residency_bytes(const Residency *residency, Home home);

// Gives this rank's holdings their offsets: in the arena from `first_offset`, states first, and in the spill
// from 0. Returns the bytes of the frozen weights in the arena.
int64_t residency_place(const Residency *residency, int rank, int64_t first_offset);

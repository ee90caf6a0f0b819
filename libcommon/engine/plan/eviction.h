// Offloading and sharding. Persistent tensors give up their device memory in one fixed order, so the planner
// only has to choose how many of those evictions to apply.
#pragma once

#include "engine/plan/persistent.h"

typedef struct {
    int tensor;  // its index among the persistent tensors
    bool shards; // only its owner keeps a copy; otherwise it is offloaded
} Eviction;

typedef struct {
    PersistentList *persistent;
    Eviction *items; // the cheapest first; the caller frees it
    int count, applied;
} EvictionOrder;

EvictionOrder eviction_order(PersistentList *persistent);

// Applies the first `count` evictions to their tensors, and undoes the rest.
void evictions_apply(EvictionOrder *order, int count);

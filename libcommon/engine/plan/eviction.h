// Offloading and sharding. Persistent tensors give up their device memory in one fixed order, so the planner
// only has to choose how many of those evictions to apply.
#pragma once

#include "engine/plan/op_costs.h"

typedef struct {
    int tensor;  // its index among the persistent tensors
    bool shards; // only its owner keeps a copy; otherwise it is offloaded
} Eviction;

typedef struct {
    PersistentList *persistent;
    Eviction *items; // the cheapest first; the caller frees it
    int count, applied;
} EvictionOrder;

// The frozen weights are ordered for the sake of the main graph.
EvictionOrder eviction_order(PersistentList *persistent, const OpCosts *main);

// Applies the first `count` evictions to their tensors, and undoes the rest.
void evictions_apply(EvictionOrder *order, int count);

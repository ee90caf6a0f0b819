// The facts about a graph that no choice of the planner changes, computed once: each op's cost and workspace,
// and which buffers are persistent tensors.
#pragma once

#include "engine/plan/persistent.h"

typedef struct {
    OpWork work;
    int64_t launches, workspace_bytes;
} OpCost;

typedef struct {
    const Graph *graph;
    const DeviceInfo *device;
    int *persistent_of; // for each buffer: the index of its persistent tensor, or NOT_PERSISTENT
    OpCost *nodes;      // for each node
} OpCosts;

OpCosts op_costs_create(const Graph *g, const DeviceInfo *device, const PersistentList *persistent);
void op_costs_release(OpCosts *costs);

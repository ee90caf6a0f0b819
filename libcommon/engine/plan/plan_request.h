// The planner's whole input.
#pragma once

#include "engine/graph/graph.h"
#include "engine/plan/cost_model.h"
#include "kernels/device.h"

typedef enum { RECOMPUTE_AUTO, RECOMPUTE_ALL, RECOMPUTE_NONE } Recompute;

// Of the step whose time the planner shortens.
typedef struct {
    const Graph *graph;
    int64_t runs;
} StepPart;

enum { STEP_PARTS = 2 };

typedef struct {
    const DeviceInfo *device; // outlives the plan
    DeviceSpeed speed;
    const WeightStore *store;
    Graph *const *graphs;
    int graph_count;
    StepPart step[STEP_PARTS]; // the largest first; if there is none, one run of the largest graph
    int64_t arena_budget;
    Recompute recompute;
    bool stream_all;
} PlanRequest;

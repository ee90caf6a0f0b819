// The planner's whole input. It has its own header so that callers of the runtime need not see inside a plan.
#pragma once

#include "engine/graph/graph.h"
#include "engine/plan/cost_model.h"
#include "kernels/device.h"

// --recompute: the planner decides, every block recomputes its activations, or none does.
typedef enum { RECOMPUTE_AUTO, RECOMPUTE_ALL, RECOMPUTE_NONE } Recompute;

// A graph, and how often a step runs it. The planner minimises the time of a step.
typedef struct {
    const Graph *graph;
    int64_t runs;
} StepPart;

// In training: the forward and backward graph, and the optimizer's update.
enum { STEP_PARTS = 2 };

// The same for an average step of a whole run, of which --plan prints the time. A pass comes first.
typedef struct {
    const Graph *graph;
    double runs;
} MixPart;

typedef struct {
    MixPart *parts;
    int count;
    int64_t steps;
} RunMix;

typedef struct {
    const DeviceInfo *device; // outlives the plan
    DeviceSpeed speed;
    const WeightStore *store;
    Graph *const *graphs;
    int graph_count;
    StepPart step[STEP_PARTS]; // the main graph first; if it is empty, a step is one run of the largest graph
    int64_t arena_budget;
    Recompute recompute;
    bool stream_all; // keep no frozen matrix resident, whatever the budget
} PlanRequest;

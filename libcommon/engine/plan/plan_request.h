// The planner's whole input. It has its own header so that callers of the runtime need not see inside a plan.
#pragma once

#include "engine/graph/graph.h"
#include "engine/plan/cost_model.h"
#include "kernels/device.h"

// --recompute: the planner decides, every block recomputes its activations, or none does.
typedef enum { RECOMPUTE_AUTO, RECOMPUTE_ALL, RECOMPUTE_NONE } Recompute;

// A graph, and how often a step runs it.
typedef struct {
    const Graph *graph;
    int64_t runs;
} StepPart;

// The same for an average step.
typedef struct {
    const Graph *graph;
    double runs;
} MixPart;

enum { STEP_PARTS = 2, PASS_SIZE_CLASSES = 4 };

// The planner minimises the time of an average step.
typedef struct {
    // The heaviest step: the main graph, and in training the optimizer's update. If it is empty, a step is
    // one run of the largest graph.
    StepPart parts[STEP_PARTS];
    // If any are given, what an average step runs in place of the main graph. A small pass has less work
    // behind which to hide the same copies, so the plan that is best for the main graph may not be for all.
    MixPart passes[PASS_SIZE_CLASSES];
} StepProfile;

// Every graph of a whole run, of which --plan prints the time. A pass comes first.
typedef struct {
    MixPart *parts;
    int count;
    int64_t steps;
} RunMix;

// Which streamed weights a GPU's host pins, if it has room: none, those that each step reads, or those of the
// graphs that run rarely too.
typedef enum { PIN_NONE, PIN_STEP, PIN_ALL } Pinning;
// Pinning is slow, and with fewer fetches of a weight than this it may not pay.
enum { PIN_MIN_FETCHES = 16 };

// The host memory that one rank has for what is kept off the device. Each size includes the spill area.
typedef struct {
    int64_t spill_bytes;  // a larger spill area is a file
    int64_t pinned_bytes; // with the pinned copies of weights
    int64_t cache_bytes;  // with its share of the page cache too, and on a CPU the arena
    int64_t ranks;        // that share the page cache
} HostBudget;

typedef struct {
    const DeviceInfo *device; // outlives the plan
    DeviceSpeed speed;
    const WeightStore *store;
    Graph *const *graphs;
    int graph_count;
    StepProfile step;
    int64_t arena_budget;
    Recompute recompute;
    bool stream_all; // keep no frozen matrix resident, whatever the budget
    // Device memory that is left over goes to the weights of graphs that run rarely.
    bool uses_spare;
    HostBudget host;
    Pinning pinning;
} PlanRequest;

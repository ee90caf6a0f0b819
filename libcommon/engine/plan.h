// The planner: a pure function from graphs, a device description and a budget to one arena's layout and a
// program for each graph. Its choices change where tensors live and what runs twice, and never a result.
//
// The arena holds the scratch region that the programs share, then the states, then the resident weights.
#pragma once

#include "engine/program.h"
#include "engine/schedule.h"

// Only their ratio matters: it prices recomputing against streaming.
typedef struct {
    double flops, streamed_bytes; // a second
} DeviceSpeed;

typedef struct {
    const DeviceInfo *device;
    DeviceSpeed speed;
    const WeightStore *store;
    Graph *const *graphs;
    int graph_count;
    int64_t arena_budget;
    Recompute recompute;
    bool stream_all;
} PlanRequest;

enum { NOT_RESIDENT = -1 };

typedef struct {
    bool fits; // if not, this is the smallest plan there is
    int64_t arena_bytes, scratch_bytes, state_bytes, resident_bytes;
    int64_t state_offsets[STATE_COUNT];
    int64_t *weight_offsets; // for each weight of the store, or NOT_RESIDENT
    Program *programs;       // for each graph
    int program_count;
} Plan;

Plan plan_create(const PlanRequest *request);
void plan_release(Plan *plan);

// The program of one of the planned graphs.
const Program *plan_program(const Plan *plan, const Graph *g);

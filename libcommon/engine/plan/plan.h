// The planner: a pure function from graphs, a device description and a budget to the arena's layout and a
// program for each graph. It chooses how many blocks recompute their activations, and how many persistent
// tensors are offloaded or sharded. No choice changes a result, and every rank makes the same choices from
// the same request.
//
// The arena holds the scratch region, which the programs share, then the states, then the resident weights.
#pragma once

#include "engine/plan/pinning.h"
#include "engine/plan/program.h"

// Sizes are those of the rank that needs most.
typedef struct {
    bool fits;           // if not, this is the smallest plan that there is
    int64_t arena_bytes; // the sum of the next three
    int64_t scratch_bytes, state_bytes, frozen_bytes;
    int64_t spill_bytes;
    int64_t activation_spill_offset; // the spill area holds persistent tensors, and from here on activations
    HostPlan host;
    Cost step_cost;      // of the heaviest step
    double step_seconds; // of an average step, by the cost model
    PersistentList persistent;
    OpCosts *costs;    // for each graph
    Program *programs; // for each graph
    int program_count;
} Plan;

Plan plan_create(const PlanRequest *request);
void plan_release(Plan *plan); // accepts a zeroed one, and leaves it zeroed

// The program of one of the planned graphs.
const Program *plan_program(const Plan *plan, const Graph *g);

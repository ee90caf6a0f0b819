// The planner: a pure function from graphs, a device description and a budget to one arena's layout and a
// program for each graph. Its choices change where tensors live and what runs twice, and never a result.
// Given the same request, every rank makes the same choices.
//
// The arena holds the scratch region that the programs share, then the states, then the resident weights.
#pragma once

#include "engine/plan/plan_request.h"
#include "engine/plan/program.h"

// Sizes are those of the rank that needs most.
typedef struct {
    bool fits; // if not, every lever is at its end
    int64_t arena_bytes, scratch_bytes, state_bytes, resident_bytes;
    int64_t spill_bytes, activation_spill_offset;
    Cost step_cost;
    double step_seconds; // modelled
    Holdings holdings;
    Survey *surveys; // with the next: for each graph
    Program *programs;
    int program_count;
} Plan;

Plan plan_create(const PlanRequest *request);
void plan_release(Plan *plan); // accepts a zeroed one

// The program of one of the planned graphs.
const Program *plan_program(const Plan *plan, const Graph *g);

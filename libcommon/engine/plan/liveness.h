// Follows a schedule, and finds each stay of something in the scratch region: when it begins and ends, and
// how its contents arrive and leave. Time counts the schedule's ops.
#pragma once

#include "engine/plan/op_costs.h"
#include "engine/plan/placement.h"
#include "engine/plan/schedule.h"

enum { NO_STAY = -1, WORKSPACE_OPERAND = OP_MAX_OPERANDS };

// An activation, a workspace, or a holding that is not simply resident.
typedef struct {
    int buffer, holding; // 0 and NO_HOLDING where they do not apply
    int first_use, last_use;
    int phase;       // of its latest use: one block's forward or backward pass, else 0
    bool is_shared;  // every rank uses it
    bool is_written; // of a holding

    bool is_fetched, is_received, is_cleared; // before the first use, in this order
    bool is_summed, is_sent, is_stored;       // after the last
    int64_t spill_offset;                     // of an activation, among its program's
} Stay;

// Whether the copy stream brings its contents, and whether it takes them away.
static inline bool stay_arrives(const Stay *stay) {
    return stay->is_fetched || stay->is_received;
}

static inline bool stay_departs(const Stay *stay) {
    return stay->is_summed || stay->is_sent || stay->is_stored;
}

typedef struct {
    Stay *stays;         // in order of first use
    Lifetime *lifetimes; // for each stay; longer than its uses, to leave time for its copies
    int count;
    int (*operands)[OP_MAX_OPERANDS + 1]; // for each time: the stay of each operand and of the workspace
    int *ports;                           // for each buffer: its last stay
    int64_t spill_bytes;                  // of activations
    Cost cost;
} Trace;

Trace trace_create(const Survey *survey, const Schedule *schedule, const Holdings *holdings);
void trace_release(Trace *trace);

// Whether the graph adds to a gradient of which every rank keeps the whole.
bool trace_sums_whole_gradient(const Survey *survey, const Holdings *holdings);

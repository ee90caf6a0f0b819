// Liveness analysis: follows a schedule, and computes the live range of everything in the scratch region,
// with the copies and collectives that fill and save it. It lengthens the ranges so that the copies can run
// while ops do, which is the prefetch policy, and adds up the cost of both. Time is the position of an op in
// the schedule.
#pragma once

#include "engine/plan/op_costs.h"
#include "engine/plan/schedule.h"

enum { NO_RANGE = -1, WORKSPACE_OPERAND = OP_MAX_OPERANDS };

// A span of time in which one thing needs scratch memory: an activation, an op's workspace, or a persistent
// tensor that is offloaded or sharded. A recomputed or offloaded buffer has several ranges.
typedef struct {
    int buffer;     // of an activation, else 0
    int persistent; // the index of a persistent tensor, else NOT_PERSISTENT
    int64_t bytes;  // 0 for a resident tensor, which has a range only so that its update is broadcast
    int first_use, last_use;
    int begin, end;       // inclusive: when it holds memory, which includes time for its copies
    int64_t offset;       // in the scratch region; set by place_ranges
    int64_t spill_offset; // of an offloaded activation, among those of its program

    // Of a persistent tensor. Its uses in one phase, a block's forward or backward pass, share one range and
    // so one fetch. A phase's number is 2 * block, plus 1 for the backward pass; 0 is outside the blocks.
    int phase;          // of its latest use
    bool on_every_rank; // every rank runs the op that first uses it; otherwise only one does
    bool is_written;

    // What happens before the first use, in this order.
    bool fetch_before;     // from the model's files or the spill area
    bool broadcast_before; // a sharded weight, from its owner
    bool zero_before;      // a gradient that this rank does not keep
    // And after the last use.
    bool reduce_after;    // a sharded gradient, to its owner
    bool broadcast_after; // a replicated weight that its owner has updated
    bool store_after;     // to the spill area
} LiveRange;

// Whether the copy stream fills it, and whether the copy stream reads it afterwards.
static inline bool is_copied_in(const LiveRange *range) {
    return range->fetch_before || range->broadcast_before;
}

static inline bool is_copied_out(const LiveRange *range) {
    return range->reduce_after || range->broadcast_after || range->store_after;
}

typedef struct {
    LiveRange *ranges; // in order of first use
    int count;
    int (*operands)[OP_MAX_OPERANDS + 1]; // for each time: the range of each operand, then of the workspace
    int *last_range;                      // for each buffer
    int64_t spill_bytes;                  // of offloaded activations
    Cost cost;                            // of the ops and the copies
} Liveness;

Liveness liveness_analyse(const OpCosts *costs, const Schedule *schedule, const PersistentList *persistent);
void liveness_release(Liveness *live);

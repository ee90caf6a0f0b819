// Liveness analysis: follows a schedule, and computes the live range of everything in the scratch region,
// with the copies that fill and save it. Time is the position of an op in the schedule.
#pragma once

#include "engine/plan/op_costs.h"
#include "engine/plan/schedule.h"

enum { NO_RANGE = -1, WORKSPACE_OPERAND = OP_MAX_OPERANDS };

// A span of time in which one thing needs scratch memory: an activation, an op's workspace, or a persistent
// tensor that is offloaded or sharded. A recomputed or offloaded buffer has several ranges.
typedef struct {
    int buffer;     // of an activation, else 0
    int persistent; // the index of a persistent tensor, else NOT_PERSISTENT
    int64_t bytes;  // 0 for a resident tensor, whose range only serves to broadcast its update
    int first_use, last_use;
    int begin, end;       // inclusive: when it holds memory, which includes time for its copies
    int64_t offset;       // in the scratch region; set by place_ranges
    int64_t spill_offset; // of an offloaded activation, among those of its program

    // Of a persistent tensor.
    int phase; // identifies the block and pass, forward or backward, of its latest use; 0 outside the blocks
    bool on_every_rank, is_written;

    bool is_fetched, is_received, is_zeroed; // before the first use, in this order
    bool is_reduced, is_sent, is_stored;     // after the last use
} LiveRange;

// Whether the copy stream fills it, and whether the copy stream saves or sends it.
static inline bool is_copied_in(const LiveRange *range) {
    return range->is_fetched || range->is_received;
}

static inline bool is_copied_out(const LiveRange *range) {
    return range->is_reduced || range->is_sent || range->is_stored;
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

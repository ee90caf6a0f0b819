#include "engine/plan/liveness.h"

#include "base/memory.h"

#include <assert.h>

// Uses of a persistent tensor at most this many ops apart share one copy.
enum { NEAR_OPS = 8 };
// How far prefetching runs ahead of the ops.
enum { PREFETCH_COPIES = 3 };
#define PREFETCH_BYTES (384 * MIB)

typedef struct {
    const OpCosts *costs;
    const Schedule *schedule;
    const PersistentList *persistent;
    Liveness live;
    int *latest; // for each persistent tensor: its latest range
    int now;
} Analysis;

static int begin_range(Analysis *a, int buffer, int persistent, int64_t bytes) {
    APPEND(a->live.ranges, a->live.count,
           (LiveRange){buffer, persistent, bytes, .first_use = a->now, .last_use = a->now});
    return a->live.count - 1;
}

static LiveRange *range_at(const Analysis *a, int index) {
    assert(a->live.ranges && index >= 0 && "a buffer is read before it is written");
    return &a->live.ranges[index];
}

static int begin_activation(Analysis *a, int buffer) {
    return a->live.last_range[buffer] =
               begin_range(a, buffer, NOT_PERSISTENT, buffer_bytes(&a->costs->graph->buffers[buffer]));
}

// An offloaded activation has two ranges: the forward pass stores it, and the backward pass fetches it.
static int use_activation(Analysis *a, int buffer, bool in_backward) {
    int before = a->live.last_range[buffer];
    if (!in_backward || !a->schedule->is_offloaded[buffer] || range_at(a, before)->fetch_before)
        return before;
    int after = begin_activation(a, buffer);
    LiveRange *stored = range_at(a, before), *fetched = range_at(a, after);
    stored->store_after = fetched->fetch_before = true;
    stored->spill_offset = fetched->spill_offset = a->live.spill_bytes;
    a->live.spill_bytes += round_up(fetched->bytes, ARENA_ALIGNMENT);
    return after;
}

// Returns the range through which this op uses a persistent tensor, or NO_RANGE if it is used in place and
// nothing has to be sent.
static int use_persistent(Analysis *a, int index, const Node *node, int phase, bool writes) {
    const PersistentTensor *tensor = &a->persistent->items[index];
    bool on_every_rank = node->owner == EVERY_RANK;
    bool needs_scratch = tensor->home != HOME_DEVICE || (on_every_rank && tensor->is_sharded);
    // The owner updates a replicated working copy, which must then be broadcast.
    bool updates_replicas = !on_every_rank && !tensor->is_sharded && tensor->owner != EVERY_RANK;
    if (!needs_scratch && !updates_replicas)
        return NO_RANGE;
    LiveRange *range = a->latest[index] == NO_RANGE ? NULL : range_at(a, a->latest[index]);
    // A gradient with no home cannot be stored and fetched, so all of its uses share one range.
    bool can_reuse = range && (tensor->home == HOME_NONE || (phase && phase == range->phase) ||
                               a->now - range->last_use <= NEAR_OPS);
    if (!can_reuse) {
        a->latest[index] = begin_range(a, 0, index, needs_scratch ? tensor->bytes : 0);
        range = range_at(a, a->latest[index]);
        range->on_every_rank = on_every_rank;
    }
    range->phase = phase;
    range->is_written |= writes;
    return a->latest[index];
}

static Direction direction_at(const Analysis *a, int time) {
    ScheduledNode scheduled = a->schedule->order[time];
    return a->costs->graph->nodes[scheduled.node].backward || scheduled.recomputed ? DIRECTION_BACKWARD
                                                                                   : DIRECTION_FORWARD;
}

static void visit_op(Analysis *a) {
    ScheduledNode scheduled = a->schedule->order[a->now];
    const Node *node = &a->costs->graph->nodes[scheduled.node];
    OpCost op = a->costs->nodes[scheduled.node];
    bool in_backward = direction_at(a, a->now) == DIRECTION_BACKWARD;
    int phase = node->block ? 2 * node->block + in_backward : 0, *ranges = a->live.operands[a->now];
    for (int i = 0; i < OP_MAX_OPERANDS; i++) {
        int buffer = op_operand(&node->op, i).buffer, index = a->costs->persistent_of[buffer];
        bool writes = i >= OP_MAX_INPUTS, defines = writes && scheduled.defines >> (i - OP_MAX_INPUTS) & 1;
        ranges[i] = !buffer                   ? NO_RANGE
                    : index != NOT_PERSISTENT ? use_persistent(a, index, node, phase, writes)
                    : defines                 ? begin_activation(a, buffer)
                                              : use_activation(a, buffer, in_backward);
        if (ranges[i] != NO_RANGE)
            range_at(a, ranges[i])->last_use = a->now;
    }
    ranges[WORKSPACE_OPERAND] =
        op.workspace_bytes ? begin_range(a, 0, NOT_PERSISTENT, op.workspace_bytes) : NO_RANGE;
    cost_add_op(&a->live.cost, direction_at(a, a->now), &op.work, op.launches, scheduled.recomputed);
}

// Before all ranks use a sharded weight, its owner broadcasts it. A sharded gradient starts at zero on the
// other ranks, and is reduced to its owner afterwards.
static void choose_copies(LiveRange *range, const PersistentTensor *tensor) {
    bool is_gradient = tensor->state == STATE_GRADIENT,
         is_remote = range->on_every_rank && tensor->is_sharded;
    range->fetch_before = tensor->home == HOME_FILES || tensor->home == HOME_SPILL;
    range->broadcast_before = is_remote && !is_gradient;
    range->reduce_after = is_remote && is_gradient;
    range->zero_before = tensor->home == HOME_NONE || range->reduce_after;
    range->broadcast_after = range->is_written && !range->on_every_rank && !tensor->is_sharded;
    range->store_after = range->is_written && tensor->home == HOME_SPILL;
}

// Counts rank 0's copies on every rank, so that all make the same plan. `tensor` is NULL for what is not
// persistent.
static void add_copy_costs(Analysis *a, const LiveRange *range, const PersistentTensor *tensor) {
    Cost *cost = &a->live.cost;
    int64_t bytes = tensor ? tensor->bytes : range->bytes;
    bool is_here = !tensor || rank_keeps(0, tensor);
    Direction before = direction_at(a, range->first_use), after = direction_at(a, range->last_use);
    CopyKind kind = tensor ? tensor->copy_kind : a->persistent->spill_kind;
    cost_add_copy(cost, before, kind, is_here && range->fetch_before ? bytes : 0);
    cost_add_copy(cost, after, kind, is_here && range->store_after ? bytes : 0);
    cost_add_copy(cost, before, COPY_LINK, range->broadcast_before * bytes);
    cost_add_copy(cost, after, COPY_LINK, (range->reduce_after + range->broadcast_after) * bytes);
    if (tensor && range->zero_before && (tensor->home == HOME_NONE || !is_here))
        cost_add_op(cost, before, &(OpWork){.elementwise_bytes = bytes}, 1, false);
}

// Prefetching: a copy to the device may start up to PREFETCH_COPIES copies, or PREFETCH_BYTES, ahead of its
// use.
static void extend_for_prefetch(Liveness *live) {
    AUTO_FREE const LiveRange **copied = NEW(const LiveRange *, live->count);
    for (int i = 0, count = 0; i < live->count; i++) {
        LiveRange *range = &live->ranges[i];
        if (!is_copied_in(range))
            continue;
        int earlier = count - 1;
        for (int64_t bytes = range->bytes; earlier >= 0 && count - earlier < PREFETCH_COPIES; earlier--) {
            bytes += copied[earlier]->bytes;
            if (bytes > PREFETCH_BYTES)
                break;
        }
        range->begin = earlier < 0 ? 0 : (int)min_i64(copied[earlier]->first_use + 1, range->first_use);
        copied[count++] = range;
    }
}

// So that its copy overlaps with ops, a range that is copied out keeps its memory until the next such range
// is ready to be copied. It always ends before the same data is needed again.
static void extend_for_write_back(Analysis *a) {
    Liveness *live = &a->live;
    int end = a->schedule->count, buffers = a->costs->graph->buffer_count;
    // For each time: the first time from then on at which a range is ready to be copied out, or else the last
    // op's. The first loop only flags those times, and the second turns the flags into times.
    AUTO_FREE int *next_copy_out = NEW(int, end + 1);
    for (int i = 0; i < live->count; i++)
        next_copy_out[live->ranges[i].last_use] |= is_copied_out(&live->ranges[i]);
    next_copy_out[end] = end - 1;
    for (int time = end - 1; time > 0; time--)
        next_copy_out[time] = next_copy_out[time] ? time : next_copy_out[time + 1];
    // For each buffer, and then each persistent tensor: the first use of its next range, or 0 if it has none.
    AUTO_FREE int *next_uses = NEW(int, buffers + a->persistent->count);
    for (int i = live->count - 1; i >= 0; i--) {
        LiveRange *range = &live->ranges[i];
        int *next_use = &next_uses[range->buffer ? range->buffer : buffers + range->persistent];
        if (is_copied_out(range))
            range->end = (int)min_i64(next_copy_out[range->last_use + 1], *next_use ? *next_use - 1 : end);
        if (range->buffer || range->persistent != NOT_PERSISTENT)
            *next_use = range->first_use;
    }
}

static void finish_ranges(Analysis *a) {
    for (LiveRange *range = a->live.ranges; range != a->live.ranges + a->live.count; range++) {
        const PersistentTensor *tensor = persistent_at(a->persistent, range->persistent);
        if (tensor)
            choose_copies(range, tensor);
        add_copy_costs(a, range, tensor);
        bool is_output = a->costs->graph->buffers[range->buffer].kind == BUFFER_OUTPUT;
        range->begin = range->first_use;
        range->end = is_output ? a->schedule->count : range->last_use;
    }
    // A CPU copies with the cores that compute, so there only collectives can overlap with ops.
    if (a->costs->device->kind == DEVICE_CUDA)
        extend_for_prefetch(&a->live);
    if (a->costs->device->kind == DEVICE_CUDA || a->costs->device->ranks > 1)
        extend_for_write_back(a);
}

Liveness liveness_analyse(const OpCosts *costs, const Schedule *schedule, const PersistentList *persistent) {
    const Graph *g = costs->graph;
    Analysis a = {costs, schedule, persistent, .latest = NEW(int, persistent->count)};
    a.live.operands = memory_new(schedule->count, sizeof *a.live.operands);
    a.live.last_range = NEW(int, g->buffer_count);
    for (int i = 0; i < persistent->count; i++)
        a.latest[i] = NO_RANGE;
    for (int i = 0; i < g->buffer_count; i++)
        a.live.last_range[i] = g->buffers[i].kind == BUFFER_INPUT ? begin_activation(&a, i) : NO_RANGE;
    for (; a.now < schedule->count; a.now++)
        visit_op(&a);
    finish_ranges(&a);
    free(a.latest);
    return a.live;
}

void liveness_release(Liveness *live) {
    free(live->ranges);
    free(live->operands);
    free(live->last_range);
}

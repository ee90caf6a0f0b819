#include "engine/plan/liveness.h"

#include "base/memory.h"

#include <assert.h>

// Uses this close together share one copy.
enum { NEAR_OPS = 8 };
// How far copies run ahead of the ops.
enum { COPIES_AHEAD = 3 };
#define BYTES_AHEAD (384 * MIB)

typedef struct {
    const Survey *survey;
    const Schedule *schedule;
    const Holdings *holdings;
    Trace trace;
    int *visits; // for each holding: its latest stay
    int now;
} Tracer;

static int begin_stay(Tracer *t, Stay stay, int64_t bytes) {
    Trace *trace = &t->trace;
    int count = trace->count;
    stay.first_use = stay.last_use = t->now;
    APPEND(trace->stays, count, stay);
    APPEND(trace->lifetimes, trace->count, (Lifetime){.bytes = bytes});
    return count - 1;
}

static Stay *stay_at(const Tracer *t, int number) {
    assert(t->trace.stays && number >= 0 && "a buffer is read before it is written");
    return &t->trace.stays[number];
}

static int begin_activation(Tracer *t, int buffer) {
    return t->trace.ports[buffer] = begin_stay(t, (Stay){buffer, .holding = NO_HOLDING},
                                               buffer_bytes(&t->survey->graph->buffers[buffer]));
}

static int use_activation(Tracer *t, int buffer, bool is_fresh, bool in_backward) {
    Trace *trace = &t->trace;
    int before = trace->ports[buffer], stay = is_fresh ? begin_activation(t, buffer) : before;
    if (!is_fresh && in_backward && t->schedule->leaves_device[buffer] && !stay_at(t, stay)->is_fetched) {
        stay = begin_activation(t, buffer);
        trace->stays[before].is_stored = trace->stays[stay].is_fetched = true;
        trace->stays[before].spill_offset = trace->stays[stay].spill_offset = trace->spill_bytes;
        trace->spill_bytes += round_up(trace->lifetimes[stay].bytes, ARENA_ALIGNMENT);
    }
    return stay;
}

static int use_holding(Tracer *t, int number, const Node *node, int phase, bool writes) {
    const Holding *holding = &t->holdings->items[number];
    bool is_shared = node->owner == EVERY_RANK;
    bool needs_room = holding->home != HOME_DEVICE || (is_shared && holding->is_sharded);
    bool updates_copies = !is_shared && !holding->is_sharded && holding->owner != EVERY_RANK;
    if (!needs_room && !updates_copies)
        return NO_STAY;
    int *visit = &t->visits[number];
    const Stay *latest = *visit == NO_STAY ? NULL : stay_at(t, *visit);
    if (!latest || !(holding->home == HOME_NONE || (phase && phase == latest->phase) ||
                     t->now - latest->last_use <= NEAR_OPS))
        *visit = begin_stay(t, (Stay){0, number, .is_shared = is_shared}, needs_room ? holding->bytes : 0);
    t->trace.stays[*visit].phase = phase;
    t->trace.stays[*visit].is_written |= writes;
    return *visit;
}

static void trace_op(Tracer *t) {
    ScheduledNode step = t->schedule->order[t->now];
    const Node *node = &t->survey->graph->nodes[step.node];
    const NodeSurvey *survey = &t->survey->nodes[step.node];
    bool in_backward = node->backward || step.recomputed;
    int phase = node->block ? 2 * node->block + in_backward : 0, *stays = t->trace.operands[t->now];
    for (int i = 0; i < OP_MAX_OPERANDS; i++) {
        int buffer = op_operand(&node->op, i).buffer, holding = t->survey->holdings[buffer];
        bool writes = i >= OP_MAX_INPUTS, is_fresh = writes && step.fresh_outputs >> (i - OP_MAX_INPUTS) & 1;
        stays[i] = !buffer                 ? NO_STAY
                   : holding == NO_HOLDING ? use_activation(t, buffer, is_fresh, in_backward)
                                           : use_holding(t, holding, node, phase, writes);
        if (stays[i] != NO_STAY)
            stay_at(t, stays[i])->last_use = t->now;
    }
    stays[WORKSPACE_OPERAND] = survey->workspace_bytes
                                   ? begin_stay(t, (Stay){.holding = NO_HOLDING}, survey->workspace_bytes)
                                   : NO_STAY;

    Cost cost = survey->cost;
    if (step.recomputed) {
        cost.recomputed_flops = cost.flops;
        cost.flops = 0;
    }
    cost_add(&t->trace.cost, &cost, 1);
}

static void choose_moves(Stay *stay, const Holding *holding) {
    bool is_gradient = holding->state == STATE_GRADIENT, is_remote = stay->is_shared && holding->is_sharded;
    stay->is_fetched = holding->home == HOME_FILES || holding->home == HOME_SPILL;
    stay->is_received = is_remote && !is_gradient;
    stay->is_cleared = holding->home == HOME_NONE || (is_remote && is_gradient);
    stay->is_summed = is_remote && is_gradient;
    stay->is_sent = stay->is_written && !stay->is_shared && !holding->is_sharded;
    stay->is_stored = stay->is_written && holding->home == HOME_SPILL;
}

static void count_moves(Tracer *t, const Stay *stay, const Holding *holding, int64_t bytes) {
    Cost *cost = &t->trace.cost;
    bool is_here = !holding || holding_is_kept_by(holding, 0);
    cost->streamed_bytes += is_here ? (stay->is_fetched + stay->is_stored) * bytes : 0;
    cost->file_bytes += holding && holding->home == HOME_FILES ? bytes : 0;
    cost->exchanged_bytes += (stay->is_received + stay->is_summed + stay->is_sent) * bytes;
    if (holding && stay->is_cleared && (holding->home == HOME_NONE || !is_here)) {
        cost->elementwise_bytes += bytes;
        cost->launches++;
    }
}

// A copy may start once the reader of an earlier one is under way.
static void start_early(Trace *trace) {
    int *arrivals = NEW(int, trace->count), count = 0;
    for (int i = 0; i < trace->count; i++) {
        if (!stay_arrives(&trace->stays[i]))
            continue;
        int earlier = count - 1;
        int64_t bytes = trace->lifetimes[i].bytes;
        for (; earlier >= 0 && count - earlier < COPIES_AHEAD; earlier--) {
            bytes += trace->lifetimes[arrivals[earlier]].bytes;
            if (bytes > BYTES_AHEAD)
                break;
        }
        int start = earlier < 0 ? 0 : trace->stays[arrivals[earlier]].first_use + 1;
        trace->lifetimes[i].first = (int)min_i64(start, trace->stays[i].first_use);
        arrivals[count++] = i;
    }
    free(arrivals);
}

// What leaves has until the next thing is ready to, but it is gone before it comes back.
static void end_late(Tracer *t) {
    Trace *trace = &t->trace;
    int end = t->schedule->count, buffers = t->survey->graph->buffer_count;
    int *next_departure = NEW(int, end + 1), *next_arrival = NEW(int, buffers + t->holdings->count);
    for (const Stay *stay = trace->stays; stay < trace->stays + trace->count; stay++)
        if (stay_departs(stay))
            next_departure[stay->last_use] = stay->last_use;
    for (int time = next_departure[end] = end - 1; time >= 0; time--)
        next_departure[time] = next_departure[time] ? time : next_departure[time + 1];
    for (int i = trace->count - 1; i >= 0; i--) {
        const Stay *stay = &trace->stays[i];
        int *comes_back = &next_arrival[stay->buffer ? stay->buffer : buffers + stay->holding];
        if (stay_departs(stay))
            trace->lifetimes[i].last =
                (int)min_i64(next_departure[stay->last_use + 1], *comes_back ? *comes_back - 1 : end);
        if (stay->buffer || stay->holding != NO_HOLDING)
            *comes_back = stay->first_use;
    }
    free(next_departure);
    free(next_arrival);
}

static void settle_stays(Tracer *t) {
    Trace *trace = &t->trace;
    for (int i = 0; i < trace->count; i++) {
        Stay *stay = &trace->stays[i];
        const Holding *holding = stay->holding == NO_HOLDING ? NULL : &t->holdings->items[stay->holding];
        if (holding)
            choose_moves(stay, holding);
        count_moves(t, stay, holding, holding ? holding->bytes : trace->lifetimes[i].bytes);
        bool is_output = t->survey->graph->buffers[stay->buffer].kind == BUFFER_OUTPUT;
        trace->lifetimes[i].first = stay->first_use;
        trace->lifetimes[i].last = is_output ? t->schedule->count : stay->last_use;
    }
    // A CPU copies with the cores that compute, so only its collectives can overlap.
    if (t->survey->device->kind == DEVICE_CUDA)
        start_early(trace);
    if (t->survey->device->kind == DEVICE_CUDA || t->survey->device->ranks > 1)
        end_late(t);
}

bool trace_sums_whole_gradient(const Survey *survey, const Holdings *holdings) {
    int first = holdings->first_of[STATE_GRADIENT];
    return survey->device->ranks > 1 && survey->graph->building_backward &&
           first < holdings->first_of[STATE_GRADIENT + 1] && !holdings->items[first].is_sharded;
}

Trace trace_create(const Survey *survey, const Schedule *schedule, const Holdings *holdings) {
    const Graph *g = survey->graph;
    Tracer t = {survey, schedule, holdings, .visits = NEW(int, holdings->count)};
    t.trace.operands = memory_new(schedule->count, sizeof *t.trace.operands);
    t.trace.ports = NEW(int, g->buffer_count);
    for (int i = 0; i < holdings->count; i++)
        t.visits[i] = NO_STAY;
    for (int i = 0; i < g->buffer_count; i++)
        t.trace.ports[i] = g->buffers[i].kind == BUFFER_INPUT ? begin_activation(&t, i) : NO_STAY;
    for (; t.now < schedule->count; t.now++)
        trace_op(&t);
    settle_stays(&t);
    free(t.visits);
    return t.trace;
}

void trace_release(Trace *trace) {
    free(trace->stays);
    free(trace->lifetimes);
    free(trace->operands);
    free(trace->ports);
    *trace = (Trace){0};
}

#include "engine/plan/program.h"

#include "base/memory.h"
#include "engine/plan/liveness.h"

// A whole gradient is summed in about this many chunks, so that most of it travels during the backward pass.
enum { GRADIENT_CHUNKS = 8 };

// What happens between two ops, in this order.
typedef enum { MOVE_SUM_CHUNK, MOVE_SEND, MOVE_LEAVE, MOVE_ARRIVE, MOVE_CLEAR } MoveKind;

typedef struct {
    int time; // of the op that it stands before
    MoveKind kind;
    int subject; // a stay, or a chunk's first holding
    int64_t bytes;
} Move;

typedef struct {
    Program program;
    const Holdings *holdings;
    Trace trace;
    Move *moves;
    int move_count;
    int *op_entries;  // for each time
    int *last_copies; // for each stay: its latest entry on the copy stream
    int awaited;      // the copy that the compute stream must wait for before it goes on
    bool *is_partial; // for each buffer: some rank has written a part that the others lack
} Builder;

static void add_move(Builder *b, int time, MoveKind kind, int subject, int64_t bytes) {
    APPEND(b->moves, b->move_count, (Move){time, kind, subject, bytes});
}

// A fetch or a store can hold up the host, so it stands as late as it can: the ops that it overlaps with are
// queued by then, and its wait alone decides when it starts.
static void list_stay_moves(Builder *b) {
    for (int i = 0; i < b->trace.count; i++) {
        const Stay *stay = &b->trace.stays[i];
        if (stay_arrives(stay))
            add_move(b, stay->first_use, MOVE_ARRIVE, i, 0);
        if (stay->is_cleared)
            add_move(b, stay->first_use, MOVE_CLEAR, i, 0);
        if (stay->is_summed || stay->is_sent)
            add_move(b, stay->last_use + 1, MOVE_SEND, i, 0);
        if (stay_departs(stay))
            add_move(b, b->trace.lifetimes[i].last + 1, MOVE_LEAVE, i, 0);
    }
}

// From the last parameter to the first, which is nearly the order in which they are ready.
static void list_gradient_chunks(Builder *b, const Schedule *schedule) {
    const Survey *survey = b->program.survey;
    const Holding *items = b->holdings->items;
    int *ready = NEW(int, b->holdings->count);
    for (int time = 0; time < schedule->count; time++) {
        const Op *op = &survey->graph->nodes[schedule->order[time].node].op;
        for (int i = 0; i < OP_MAX_OUTPUTS; i++)
            if (survey->holdings[op->out[i].buffer] != NO_HOLDING)
                ready[survey->holdings[op->out[i].buffer]] = time + 1;
    }
    int first = b->holdings->first_of[STATE_GRADIENT], last = b->holdings->first_of[STATE_GRADIENT + 1] - 1;
    int64_t total = items[last].first_byte + items[last].bytes, bytes = 0;
    for (int i = last, time = 1; i >= first; i--) {
        time = (int)max_i64(time, ready[i]);
        bytes += items[i].bytes;
        if (i == first || bytes >= total / GRADIENT_CHUNKS) {
            add_move(b, time, MOVE_SUM_CHUNK, i, bytes);
            bytes = 0;
        }
    }
    free(ready);
}

static int by_time(const void *left, const void *right) {
    const Move *a = left, *b = right;
    if (a->time != b->time)
        return a->time - b->time;
    if (a->kind != b->kind)
        return (int)a->kind - (int)b->kind;
    // Ranks on different buckets run different programs, and must still sum the chunks in one order.
    return a->kind == MOVE_SUM_CHUNK ? b->subject - a->subject : a->subject - b->subject;
}

static int add_entry(Builder *b, Entry entry) {
    Program *program = &b->program;
    entry.event = NO_EVENT;
    if (entry_stream(&entry) == STREAM_COMPUTE) {
        entry.waits_for = b->awaited;
        b->awaited = NO_ENTRY;
    } else {
        program->uses_copy_stream = true;
    }
    APPEND(program->entries, program->entry_count, entry);
    if (entry.waits_for != NO_ENTRY && program->entries[entry.waits_for].event == NO_EVENT)
        program->entries[entry.waits_for].event = program->event_count++;
    return program->entry_count - 1;
}

static int64_t stay_offset(const Builder *b, int stay) {
    return stay == NO_STAY || !b->trace.lifetimes[stay].bytes ? NOT_IN_SCRATCH
                                                              : b->trace.lifetimes[stay].offset;
}

// It starts once the op of time `after` is done.
static int add_stay_entry(Builder *b, EntryKind kind, int number, int after) {
    const Stay *stay = &b->trace.stays[number];
    int64_t bytes = stay->buffer ? b->trace.lifetimes[number].bytes : b->holdings->items[stay->holding].bytes;
    return add_entry(b,
                     (Entry){kind, after < 0 ? NO_ENTRY : b->op_entries[after],
                             .offsets = {stay_offset(b, number)}, .buffer = stay->buffer,
                             .holding = stay->holding, .bytes = bytes, .spill_offset = stay->spill_offset});
}

static void await_copy(Builder *b, int entry) {
    b->awaited = (int)max_i64(b->awaited, entry);
}

static void add_stay_move(Builder *b, MoveKind kind, int number) {
    const Stay *stay = &b->trace.stays[number];
    int *last_copy = &b->last_copies[number], before = b->trace.lifetimes[number].first - 1;
    if (kind == MOVE_CLEAR) {
        add_stay_entry(b, ENTRY_CLEAR, number, NO_ENTRY);
        return;
    }
    if (kind == MOVE_SEND) {
        *last_copy = add_stay_entry(b, stay->is_summed ? ENTRY_SUM : ENTRY_BROADCAST, number, stay->last_use);
        return;
    }
    if (kind == MOVE_LEAVE && stay->is_stored)
        *last_copy = add_stay_entry(b, ENTRY_STORE, number, stay->last_use);
    if (kind == MOVE_ARRIVE && stay->is_fetched)
        *last_copy = add_stay_entry(b, ENTRY_FETCH, number, before);
    if (kind == MOVE_ARRIVE && stay->is_received)
        *last_copy = add_stay_entry(b, ENTRY_BROADCAST, number, before);
    await_copy(b, *last_copy);
}

static void add_moves_before(Builder *b, int time, int *next) {
    for (; *next < b->move_count && b->moves[*next].time == time; ++*next) {
        const Move *move = &b->moves[*next];
        if (move->kind == MOVE_SUM_CHUNK)
            add_entry(b, (Entry){ENTRY_SUM_AT_END, b->op_entries[time - 1], .offsets = {NOT_IN_SCRATCH},
                                 .holding = move->subject, .bytes = move->bytes});
        else
            add_stay_move(b, move->kind, move->subject);
    }
}

static void add_op(Builder *b, ScheduledNode step, int time) {
    const Node *node = &b->program.survey->graph->nodes[step.node];
    const int *stays = b->trace.operands[time];
    Entry entry = {ENTRY_OP, .node = step.node, .recomputed = step.recomputed,
                   .workspace_offset = stay_offset(b, stays[WORKSPACE_OPERAND])};
    for (int i = 0; i < OP_MAX_OPERANDS; i++) {
        int buffer = op_operand(&node->op, i).buffer;
        entry.offsets[i] = stay_offset(b, stays[i]);
        if (node->owner == EVERY_RANK && b->is_partial[buffer]) {
            await_copy(b, add_stay_entry(b, ENTRY_SUM, stays[i], time - 1));
            b->is_partial[buffer] = false;
        } else if (node->owner != EVERY_RANK && buffer && i >= OP_MAX_INPUTS) {
            b->is_partial[buffer] = b->program.survey->holdings[buffer] == NO_HOLDING;
        }
    }
    b->op_entries[time] = add_entry(b, entry);
}

Program program_build(const Survey *survey, const Schedule *schedule, const Holdings *holdings) {
    const Graph *g = survey->graph;
    Trace trace = trace_create(survey, schedule, holdings);
    Builder b = {.program = {survey, .port_offsets = NEW(int64_t, g->buffer_count),
                             .scratch_bytes = place_lifetimes(trace.lifetimes, trace.count),
                             .spill_bytes = trace.spill_bytes, .cost = trace.cost},
                 .holdings = holdings,
                 .trace = trace,
                 .op_entries = NEW(int, schedule->count),
                 .last_copies = NEW(int, trace.count),
                 .awaited = NO_ENTRY,
                 .is_partial = NEW(bool, g->buffer_count)};
    list_stay_moves(&b);
    if (trace_sums_whole_gradient(survey, holdings))
        list_gradient_chunks(&b, schedule);
    if (b.moves)
        qsort(b.moves, (size_t)b.move_count, sizeof(Move), by_time);

    int next_move = 0;
    for (int time = 0; time < schedule->count; time++) {
        add_moves_before(&b, time, &next_move);
        add_op(&b, schedule->order[time], time);
    }
    add_moves_before(&b, schedule->count, &next_move);
    for (int i = 0; i < g->buffer_count; i++)
        b.program.port_offsets[i] = stay_offset(&b, trace.ports[i]);

    trace_release(&b.trace);
    free(b.moves);
    free(b.op_entries);
    free(b.last_copies);
    free(b.is_partial);
    return b.program;
}

void program_release(Program *program) {
    free(program->entries);
    free(program->port_offsets);
    *program = (Program){0};
}

#include "engine/plan/program.h"

#include "base/memory.h"
#include "engine/plan/placement.h"

// A replicated gradient is all-reduced in about this many chunks, so that most of the traffic overlaps with
// the backward pass.
enum { GRADIENT_CHUNKS = 8 };

// A move is data movement that is due between two ops. Moves are listed first, sorted by time and then in
// this order, and then emitted as instructions. The comments name the LiveRange flags that cause each.
typedef enum {
    MOVE_ALL_REDUCE, // a chunk of the replicated gradient
    MOVE_COLLECTIVE, // reduce_after or broadcast_after
    MOVE_RELEASE,    // store_after, if set; the next op waits for the range's copies, to reuse its memory
    MOVE_IN,         // fetch_before and broadcast_before; the next op waits for them
    MOVE_ZERO,       // zero_before
} MoveKind;

typedef struct {
    int time; // of the op that it precedes
    MoveKind kind;
    int index;     // of a live range; for a chunk of the gradient, of its first persistent tensor
    int64_t bytes; // of a chunk
} Move;

typedef struct {
    Program program;
    const PersistentList *persistent;
    Liveness live;
    Move *moves;
    int move_count;
    int *op_at;       // for each time: the instruction of its op
    int *last_copies; // for each live range: its latest copy or collective
    int awaited;      // the copy that the next instruction on the compute stream must wait for
    bool *is_partial; // for each buffer: some rank has written a part that the others lack
} Builder;

static void add_move(Builder *b, int time, MoveKind kind, int index, int64_t bytes) {
    APPEND(b->moves, b->move_count, (Move){time, kind, index, bytes});
}

// The host issues a fetch or a store as late as it can, because issuing one may block. The device still
// starts a fetch early, since it waits only for the op before range->begin.
static void list_range_moves(Builder *b) {
    for (int i = 0; i < b->live.count; i++) {
        const LiveRange *range = &b->live.ranges[i];
        if (is_copied_in(range))
            add_move(b, range->first_use, MOVE_IN, i, 0);
        if (range->zero_before)
            add_move(b, range->first_use, MOVE_ZERO, i, 0);
        if (range->reduce_after || range->broadcast_after)
            add_move(b, range->last_use + 1, MOVE_COLLECTIVE, i, 0);
        if (is_copied_out(range))
            add_move(b, range->end + 1, MOVE_RELEASE, i, 0);
    }
}

// If the graph adds to a gradient that is replicated on several ranks, a step must all-reduce it. The chunks
// go from the last parameter to the first, which is nearly the order in which their gradients are ready.
static void list_gradient_chunks(Builder *b, const Schedule *schedule) {
    const PersistentList *list = b->persistent;
    int first = list->first_of[STATE_GRADIENT], last = list->first_of[STATE_GRADIENT + 1] - 1;
    if (last < first || list->items[first].is_sharded)
        return;
    // For each persistent tensor: the time just after the last op that writes it.
    AUTO_FREE int *ready = NEW(int, list->count);
    for (int time = 0; time < schedule->count; time++) {
        const Op *op = &b->program.graph->nodes[schedule->order[time].node].op;
        for (int i = 0; i < OP_MAX_OUTPUTS; i++) {
            int index = b->program.costs->persistent_of[op->out[i].buffer];
            if (index != NOT_PERSISTENT)
                ready[index] = time + 1;
        }
    }
    b->program.all_reduce_bytes = list->items[last].first_byte + list->items[last].bytes;
    int64_t bytes = 0;
    for (int i = last, time = 1; i >= first; i--) {
        time = (int)max_i64(time, ready[i]);
        bytes += list->items[i].bytes;
        if (i == first || bytes >= b->program.all_reduce_bytes / GRADIENT_CHUNKS) {
            add_move(b, time, MOVE_ALL_REDUCE, i, bytes);
            bytes = 0;
        }
    }
}

static int by_time(const void *left, const void *right) {
    const Move *a = left, *b = right;
    if (a->time != b->time)
        return a->time - b->time;
    if (a->kind != b->kind)
        return (int)a->kind - (int)b->kind;
    // Ranks whose images have different shapes run different programs, and must still reduce the chunks in
    // the same order.
    return a->kind == MOVE_ALL_REDUCE ? b->index - a->index : a->index - b->index;
}

static int emit(Builder *b, Instruction instr) {
    Program *program = &b->program;
    instr.event = NO_EVENT;
    if (instruction_stream(&instr) == STREAM_COMPUTE) {
        instr.waits_for = b->awaited;
        b->awaited = NO_INSTR;
    } else {
        program->uses_copy_stream = true;
    }
    APPEND(program->code, program->count, instr);
    if (instr.waits_for != NO_INSTR && program->code[instr.waits_for].event == NO_EVENT)
        program->code[instr.waits_for].event = program->event_count++;
    return program->count - 1;
}

static int64_t range_offset(const Builder *b, int index) {
    return index == NO_RANGE || !b->live.ranges[index].bytes ? NOT_IN_SCRATCH : b->live.ranges[index].offset;
}

// An instruction on a live range, which starts once the op at time `after` is done; at once if that is
// negative.
static int emit_on_range(Builder *b, InstructionKind kind, int index, int after) {
    const LiveRange *range = &b->live.ranges[index];
    int64_t bytes = range->buffer ? range->bytes : b->persistent->items[range->persistent].bytes;
    return b->last_copies[index] =
               emit(b, (Instruction){kind, after < 0 ? NO_INSTR : b->op_at[after],
                                     .offsets = {range_offset(b, index)}, .buffer = range->buffer,
                                     .persistent = range->persistent, .bytes = bytes,
                                     .spill_offset = range->spill_offset});
}

static void await_copy(Builder *b, int instr) {
    b->awaited = (int)max_i64(b->awaited, instr);
}

static void emit_move(Builder *b, const Move *move) {
    int index = move->index;
    if (move->kind == MOVE_ALL_REDUCE) {
        emit(b, (Instruction){INSTR_ALL_REDUCE, b->op_at[move->time - 1], .offsets = {NOT_IN_SCRATCH},
                              .persistent = index, .bytes = move->bytes});
        return;
    }
    const LiveRange *range = &b->live.ranges[index];
    if (move->kind == MOVE_ZERO) {
        emit_on_range(b, INSTR_ZERO, index, -1);
    } else if (move->kind == MOVE_COLLECTIVE) {
        emit_on_range(b, range->reduce_after ? INSTR_REDUCE : INSTR_BROADCAST, index, range->last_use);
    } else {
        if (move->kind == MOVE_RELEASE && range->store_after)
            emit_on_range(b, INSTR_STORE, index, range->last_use);
        if (move->kind == MOVE_IN && range->fetch_before)
            emit_on_range(b, INSTR_FETCH, index, range->begin - 1);
        if (move->kind == MOVE_IN && range->broadcast_before)
            emit_on_range(b, INSTR_BROADCAST, index, range->begin - 1);
        await_copy(b, b->last_copies[index]);
    }
}

// An activation that single ranks have written parts of is all-reduced before an op of every rank uses it.
static void emit_op(Builder *b, ScheduledNode scheduled, int time) {
    const Node *node = &b->program.graph->nodes[scheduled.node];
    const int *ranges = b->live.operands[time];
    Instruction instr = {INSTR_OP, .node = scheduled.node, .recomputed = scheduled.recomputed,
                         .workspace_offset = range_offset(b, ranges[WORKSPACE_OPERAND])};
    for (int i = 0; i < OP_MAX_OPERANDS; i++) {
        int buffer = op_operand(&node->op, i).buffer;
        instr.offsets[i] = range_offset(b, ranges[i]);
        if (node->owner == EVERY_RANK && b->is_partial[buffer]) {
            await_copy(b, emit_on_range(b, INSTR_REDUCE, ranges[i], time - 1));
            b->is_partial[buffer] = false;
        } else if (node->owner != EVERY_RANK && buffer && i >= OP_MAX_INPUTS) {
            b->is_partial[buffer] = b->program.costs->persistent_of[buffer] == NOT_PERSISTENT;
        }
    }
    b->op_at[time] = emit(b, instr);
}

Program program_build(const OpCosts *costs, const Schedule *schedule, const PersistentList *persistent,
                      bool prefetches_early) {
    const Graph *g = costs->graph;
    Liveness live = liveness_analyse(costs, schedule, persistent);
    if (prefetches_early && costs->device->kind == DEVICE_CUDA)
        ranges_prefetch_early(live.ranges, live.count, schedule->count);
    Builder b = {.program = {g, costs, .io_offsets = NEW(int64_t, g->buffer_count),
                             .scratch_bytes = place_ranges(live.ranges, live.count),
                             .spill_bytes = live.spill_bytes, .cost = live.cost},
                 .persistent = persistent,
                 .live = live,
                 .op_at = NEW(int, schedule->count),
                 .last_copies = NEW(int, live.count),
                 .awaited = NO_INSTR,
                 .is_partial = NEW(bool, g->buffer_count)};
    list_range_moves(&b);
    if (costs->device->ranks > 1 && g->has_backward)
        list_gradient_chunks(&b, schedule);
    if (b.moves)
        qsort(b.moves, (size_t)b.move_count, sizeof(Move), by_time);

    for (int time = 0, next = 0; time <= schedule->count; time++) {
        while (next < b.move_count && b.moves[next].time == time)
            emit_move(&b, &b.moves[next++]);
        if (time < schedule->count)
            emit_op(&b, schedule->order[time], time);
    }
    for (int i = 0; i < g->buffer_count; i++)
        b.program.io_offsets[i] = range_offset(&b, live.last_range[i]);

    liveness_release(&b.live);
    free(b.moves);
    free(b.op_at);
    free(b.last_copies);
    free(b.is_partial);
    return b.program;
}

void program_release(Program *program) {
    free(program->code);
    free(program->io_offsets);
}

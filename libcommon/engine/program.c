#include "engine/program.h"

#include "base/memory.h"
#include "engine/placement.h"
#include "engine/schedule.h"

enum { MAX_SLOTS = OP_MAX_INPUTS + 2 };

static bool is_streamed(const Graph *g, int buffer, const bool *streamed) {
    return streamed && g->buffers[buffer].kind == BUFFER_WEIGHT && streamed[g->buffers[buffer].weight];
}

typedef struct {
    int count;
    int64_t bytes; // of each
} Slots;

static Slots size_slots(const Graph *g, const DeviceInfo *device, const bool *streamed) {
    Slots slots = {0};
    for (int n = 0; n < g->node_count; n++) {
        int at_once = 0;
        for (int i = 0; i < OP_MAX_INPUTS; i++) {
            int buffer = g->nodes[n].op.in[i].buffer;
            if (is_streamed(g, buffer, streamed)) {
                slots.bytes =
                    max_i64(slots.bytes, round_up(buffer_bytes(&g->buffers[buffer]), ARENA_ALIGNMENT));
                slots.count = (int)max_i64(slots.count, ++at_once);
            }
        }
    }
    // A GPU copies two weights ahead while it computes.
    slots.count += device->kind == DEVICE_CUDA ? 2 : 0;
    return slots;
}

int64_t program_slot_bytes(const Graph *g, const DeviceInfo *device, const bool *streamed) {
    Slots slots = size_slots(g, device, streamed);
    return slots.count * slots.bytes;
}

typedef struct {
    Lifetime *lifetimes;
    int count;
    int64_t *current; // for each buffer: its lifetime at this point
} Lives;

static int64_t begin_life(Lives *lives, int time, int64_t bytes) {
    APPEND(lives->lifetimes, lives->count, (Lifetime){.first = time, .last = time, .bytes = bytes});
    return lives->count - 1;
}

// An op's entry, with lifetime numbers where its offsets will be.
static Entry trace_op(const Graph *g, const DeviceInfo *device, ScheduledNode step, int time, Lives *lives) {
    const Op *op = &g->nodes[step.node].op;
    Entry entry = {STREAM_COMPUTE, .node = step.node, .recomputed = step.recomputed, .waits_for = NO_ENTRY,
                   .event = NO_EVENT};
    for (int i = 0; i < OP_MAX_OPERANDS; i++) {
        int index = op_operand(op, i).buffer;
        const Buffer *buffer = &g->buffers[index];
        entry.offsets[i] = NOT_IN_SCRATCH;
        if (!index || buffer->kind == BUFFER_WEIGHT || buffer->kind == BUFFER_STATE)
            continue;
        if (i >= OP_MAX_INPUTS && (step.fresh_outputs >> (i - OP_MAX_INPUTS) & 1))
            lives->current[index] = begin_life(lives, time, buffer_bytes(buffer));
        entry.offsets[i] = lives->current[index];
        lives->lifetimes[entry.offsets[i]].last = buffer->kind == BUFFER_OUTPUT ? INT32_MAX / 2 : time;
    }
    OpCall call = graph_describe_call(g, op);
    entry.workspace_bytes = op_workspace_bytes(device, &call);
    entry.workspace_offset =
        entry.workspace_bytes ? begin_life(lives, time, entry.workspace_bytes) : NOT_IN_SCRATCH;
    return entry;
}

static void resolve(int64_t *offset, const Lives *lives) {
    if (*offset != NOT_IN_SCRATCH)
        *offset = lives->lifetimes[*offset].offset;
}

static Program place_activations(const Graph *g, const DeviceInfo *device, int recomputed_blocks) {
    Program program = {.graph = g, .port_offsets = NEW(int64_t, g->buffer_count)};
    ScheduledNode *order = schedule_graph(g, recomputed_blocks, &program.entry_count);
    Lives lives = {.lifetimes = NEW(Lifetime, 1), .current = program.port_offsets};
    for (int i = 0; i < g->buffer_count; i++) {
        const Buffer *buffer = &g->buffers[i];
        lives.current[i] =
            buffer->kind == BUFFER_INPUT ? begin_life(&lives, 0, buffer_bytes(buffer)) : NOT_IN_SCRATCH;
    }
    program.entries = NEW(Entry, program.entry_count);
    for (int time = 0; time < program.entry_count; time++)
        program.entries[time] = trace_op(g, device, order[time], time, &lives);

    program.activation_bytes = place_lifetimes(lives.lifetimes, lives.count);
    for (int time = 0; time < program.entry_count; time++) {
        for (int i = 0; i < OP_MAX_OPERANDS; i++)
            resolve(&program.entries[time].offsets[i], &lives);
        resolve(&program.entries[time].workspace_offset, &lives);
    }
    for (int i = 0; i < g->buffer_count; i++)
        resolve(&program.port_offsets[i], &lives);
    free(lives.lifetimes);
    free(order);
    return program;
}

// Each fetch stands just before its reader, so the host has queued all earlier ops by the time that it
// blocks on a file. The copy itself starts as soon as the last reader of its slot is done.
static void insert_fetches(Program *program, Slots slots, const bool *streamed) {
    const Graph *g = program->graph;
    Entry *entries = NULL;
    int count = 0, slot = 0, latest = 0, last_reader[MAX_SLOTS];
    for (int i = 0; i < MAX_SLOTS; i++)
        last_reader[i] = NO_ENTRY;
    for (int n = 0; n < program->entry_count; n++) {
        Entry op = program->entries[n];
        unsigned slots_read = 0;
        for (int i = 0; i < OP_MAX_INPUTS; i++) {
            int buffer = g->nodes[op.node].op.in[i].buffer;
            if (!is_streamed(g, buffer, streamed))
                continue;
            // The latest fetch is still in its slot.
            if (buffer != latest) {
                latest = buffer;
                slot = (slot + 1) % slots.count;
                op.waits_for = count;
                APPEND(entries, count,
                       (Entry){STREAM_COPY, .buffer = buffer, .waits_for = last_reader[slot],
                               .event = NO_EVENT,
                               .offsets = {program->activation_bytes + slot * slots.bytes}});
            }
            op.offsets[i] = program->activation_bytes + slot * slots.bytes;
            slots_read |= 1u << slot;
        }
        for (int i = 0; i < slots.count; i++)
            if (slots_read >> i & 1)
                last_reader[i] = count;
        APPEND(entries, count, op);
    }
    for (int n = 0; n < count; n++)
        if (entries[n].waits_for != NO_ENTRY && entries[entries[n].waits_for].event == NO_EVENT)
            entries[entries[n].waits_for].event = program->event_count++;
    free(program->entries);
    program->entries = entries;
    program->entry_count = count;
}

Program program_build(const Graph *g, const DeviceInfo *device, int recomputed_blocks, const bool *streamed) {
    Program program = place_activations(g, device, recomputed_blocks);
    Slots slots = size_slots(g, device, streamed);
    if (slots.bytes)
        insert_fetches(&program, slots, streamed);
    program.scratch_bytes = program.activation_bytes + slots.count * slots.bytes;
    return program;
}

void program_release(Program *program) {
    free(program->entries);
    free(program->port_offsets);
    *program = (Program){0};
}

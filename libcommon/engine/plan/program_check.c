// The verifier: replays a program on a model of the scratch region. So that it can catch the planner's
// mistakes, it shares no logic with the code that built the program.
#include "base/memory.h"
#include "engine/plan/program.h"

// Buffers and persistent tensors share one numbering, their ids. No buffer has id 0, so workspaces use it.
enum { WORKSPACE = 0 };

// What a range of the scratch region holds now.
typedef struct {
    int id;
    int64_t offset, bytes;
    int last_use[STREAM_COUNT];
} Content;

// What has happened to a buffer or persistent tensor so far.
enum {
    DEFINED = 1,    // an op has created it
    RECOMPUTED = 2, // a recomputed op has created it again
    STORED = 4,     // it was copied to the spill area
    DIRTY = 8,      // it is offloaded, and has a change that is not stored yet
};

typedef struct {
    const Program *program;
    const Graph *g;
    const PersistentList *persistent;
    Content *contents;
    int count;
    int now;
    Stream stream;
    int waited_for[STREAM_COUNT]; // for each stream: the latest instruction of the other that it waited for
    unsigned char *histories;     // for each id: those flags
} Replay;

static int id_of(const Replay *r, int buffer, int persistent) {
    return persistent == NOT_PERSISTENT ? buffer : r->g->buffer_count + persistent;
}

static Content *find(Replay *r, int id, int64_t offset) {
    for (int i = r->count - 1; i >= 0; i--)
        if (r->contents[i].id == id && r->contents[i].offset == offset)
            return &r->contents[i];
    return NULL;
}

static bool other_stream_is_done(const Replay *r, const Content *content) {
    return content->last_use[r->stream == STREAM_COPY ? STREAM_COMPUTE : STREAM_COPY] <=
           r->waited_for[r->stream];
}

// Returns whether the range is inside the region, and the other stream has finished with all that it
// overwrites.
static bool overwrite(Replay *r, int id, int64_t offset, int64_t bytes) {
    bool safe = offset >= 0 && offset + bytes <= r->program->scratch_bytes;
    for (int i = r->count - 1; i >= 0; i--) {
        Content *old = &r->contents[i];
        if (old->offset < offset + bytes && offset < old->offset + old->bytes) {
            safe = safe && other_stream_is_done(r, old);
            *old = r->contents[--r->count];
        }
    }
    Content content = {id, offset, bytes, {NO_INSTR, NO_INSTR}};
    content.last_use[r->stream] = r->now;
    APPEND(r->contents, r->count, content);
    return safe;
}

// Returns whether the range still holds this id, and the other stream has finished with it.
static bool use(Replay *r, int id, int64_t offset) {
    Content *content = find(r, id, offset);
    if (content)
        content->last_use[r->stream] = r->now;
    return content && other_stream_is_done(r, content);
}

static bool write_output(Replay *r, const Instruction *instr, const Op *op, int operand) {
    int buffer = op_operand(op, operand).buffer, index = r->program->costs->persistent_of[buffer];
    if (index != NOT_PERSISTENT && r->persistent->items[index].home == HOME_SPILL)
        r->histories[id_of(r, buffer, index)] |= DIRTY;
    if (!buffer || index != NOT_PERSISTENT || find(r, buffer, instr->offsets[operand]))
        return true;
    // A buffer may be created once, and once more by recomputation. Any other first write means that it was
    // overwritten in between, and has lost its earlier writes.
    unsigned char flag = instr->recomputed ? RECOMPUTED : DEFINED;
    bool is_first = !(r->histories[buffer] & flag);
    r->histories[buffer] |= flag;
    OpCall call = {op->kind, .params = op->params};
    return is_first && !op_updates_output(&call, operand - OP_MAX_INPUTS) &&
           overwrite(r, buffer, instr->offsets[operand], buffer_bytes(&r->g->buffers[buffer]));
}

static bool finds_operand(Replay *r, const Node *node, int buffer, int64_t offset) {
    int index = r->program->costs->persistent_of[buffer];
    if (offset != NOT_IN_SCRATCH)
        return use(r, id_of(r, buffer, index), offset);
    if (index == NOT_PERSISTENT)
        return !buffer;
    const PersistentTensor *tensor = &r->persistent->items[index];
    // For an op of EVERY_RANK, rank_keeps is true only if the tensor is replicated.
    return tensor->home == HOME_DEVICE && rank_keeps(node->owner, tensor);
}

static bool replay_op(Replay *r, const Instruction *instr) {
    const Node *node = &r->g->nodes[instr->node];
    int64_t workspace_bytes = r->program->costs->nodes[instr->node].workspace_bytes;
    bool ok = !workspace_bytes || overwrite(r, WORKSPACE, instr->workspace_offset, workspace_bytes);
    for (int i = OP_MAX_INPUTS; ok && i < OP_MAX_OPERANDS; i++)
        ok = write_output(r, instr, &node->op, i);
    // After the writes, so that an op which overwrites its own operand is caught.
    for (int i = 0; ok && i < OP_MAX_OPERANDS; i++)
        ok = finds_operand(r, node, op_operand(&node->op, i).buffer, instr->offsets[i]);
    return ok && (!workspace_bytes || use(r, WORKSPACE, instr->workspace_offset));
}

// Any instruction but an op. A store or a reduction reads its range; a fetch, a broadcast or a zeroing fills
// it.
static bool replay_copy(Replay *r, const Instruction *instr) {
    int id = id_of(r, instr->buffer, instr->persistent);
    unsigned char *history = &r->histories[id];
    if (instr->offsets[0] == NOT_IN_SCRATCH)
        return is_collective(instr);
    if (instr->kind == INSTR_STORE)
        *history = (unsigned char)((*history | STORED) & ~DIRTY);
    if (instr->kind == INSTR_STORE || instr->kind == INSTR_REDUCE)
        return use(r, id, instr->offsets[0]);
    // A fetch would bring stale data if the activation was never stored, or the tensor has an unstored
    // change.
    bool is_current = instr->buffer ? *history & STORED : !(*history & DIRTY);
    return is_current && overwrite(r, id, instr->offsets[0], instr->bytes);
}

static bool replay_instruction(Replay *r) {
    const Instruction *code = r->program->code, *instr = &code[r->now];
    r->stream = instruction_stream(instr);
    if (instr->waits_for != NO_INSTR) {
        if (instr->waits_for >= r->now || code[instr->waits_for].event == NO_EVENT ||
            instruction_stream(&code[instr->waits_for]) == r->stream)
            return false;
        r->waited_for[r->stream] = (int)max_i64(r->waited_for[r->stream], instr->waits_for);
    }
    return instr->kind == INSTR_OP ? replay_op(r, instr) : replay_copy(r, instr);
}

static bool io_is_intact(Replay *r, BufferKind kind) {
    for (int i = 1; i < r->g->buffer_count; i++)
        if (r->g->buffers[i].kind == kind && !find(r, i, r->program->io_offsets[i]))
            return false;
    return true;
}

bool program_check(const Program *program, const PersistentList *persistent, Error *error) {
    const Graph *g = program->graph;
    int ids = g->buffer_count + persistent->count;
    Replay r = {program,
                g,
                persistent,
                .now = NO_INSTR,
                .waited_for = {NO_INSTR, NO_INSTR},
                .histories = NEW(unsigned char, ids)};
    bool ok = true;
    for (int i = 1; ok && i < g->buffer_count; i++)
        if (g->buffers[i].kind == BUFFER_INPUT)
            ok = overwrite(&r, i, program->io_offsets[i], buffer_bytes(&g->buffers[i]));
    ok = ok && io_is_intact(&r, BUFFER_INPUT);
    while (ok && ++r.now < program->count)
        ok = replay_instruction(&r);
    ok = ok && io_is_intact(&r, BUFFER_OUTPUT);
    for (int i = 0; i < ids; i++)
        ok = ok && !(r.histories[i] & DIRTY);
    free(r.contents);
    free(r.histories);
    return ok ||
           fail(error,
                "the plan for the %s reuses memory too early, at instruction %d of %d; this is a bug in dit",
                g->component, r.now, program->count);
}

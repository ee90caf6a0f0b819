// Replays a program on a model of the scratch region. It shares no logic with the code that built it.
#include "base/memory.h"
#include "engine/plan/program.h"

// Buffers and holdings are numbered together, as subjects.
enum { WORKSPACE = 0 };

// What a range of the scratch region holds now.
typedef struct {
    int subject;
    int64_t offset, bytes;
    int last_use[STREAM_COUNT];
} Content;

// A subject's history.
enum { BEGUN = 1, BEGUN_AGAIN = 2, STORED = 4, CHANGED = 8 };

typedef struct {
    const Program *program;
    const Graph *g;
    const Holdings *holdings;
    Content *contents;
    int count;
    int now;
    Stream stream;
    int waited_for[STREAM_COUNT]; // the latest entry of the other stream that each is known to follow
    unsigned char *histories;     // for each subject
} Replay;

static int subject_of(const Replay *r, int buffer, int holding) {
    return holding == NO_HOLDING ? buffer : r->g->buffer_count + holding;
}

static Content *find(Replay *r, int subject, int64_t offset) {
    for (int i = r->count - 1; i >= 0; i--)
        if (r->contents[i].subject == subject && r->contents[i].offset == offset)
            return &r->contents[i];
    return NULL;
}

static bool other_stream_is_done(const Replay *r, const Content *content) {
    return content->last_use[r->stream == STREAM_COPY ? STREAM_COMPUTE : STREAM_COPY] <=
           r->waited_for[r->stream];
}

// Whether the range is inside the region, and all that it overwrites is done with.
static bool overwrite(Replay *r, int subject, int64_t offset, int64_t bytes) {
    bool safe = offset >= 0 && offset + bytes <= r->program->scratch_bytes;
    for (int i = r->count - 1; i >= 0; i--) {
        Content *old = &r->contents[i];
        if (old->offset < offset + bytes && offset < old->offset + old->bytes) {
            safe = safe && other_stream_is_done(r, old);
            *old = r->contents[--r->count];
        }
    }
    Content content = {subject, offset, bytes, {NO_ENTRY, NO_ENTRY}};
    content.last_use[r->stream] = r->now;
    APPEND(r->contents, r->count, content);
    return safe;
}

static bool use(Replay *r, int subject, int64_t offset) {
    Content *content = find(r, subject, offset);
    if (content)
        content->last_use[r->stream] = r->now;
    return content && other_stream_is_done(r, content);
}

static bool write_output(Replay *r, const Entry *entry, const Op *op, int index) {
    int buffer = op_operand(op, index).buffer, holding = r->program->survey->holdings[buffer];
    if (holding != NO_HOLDING && r->holdings->items[holding].home == HOME_SPILL)
        r->histories[subject_of(r, buffer, holding)] |= CHANGED;
    if (!buffer || holding != NO_HOLDING || find(r, buffer, entry->offsets[index]))
        return true;
    // A buffer that begins twice has lost what its first writers put there.
    unsigned char beginning = entry->recomputed ? BEGUN_AGAIN : BEGUN;
    bool is_first = !(r->histories[buffer] & beginning);
    r->histories[buffer] |= beginning;
    OpCall call = {op->kind, .params = op->params};
    return is_first && !op_updates_outputs(&call) &&
           overwrite(r, buffer, entry->offsets[index], buffer_bytes(&r->g->buffers[buffer]));
}

static bool finds_operand(Replay *r, const Node *node, int buffer, int64_t offset) {
    int number = r->program->survey->holdings[buffer];
    if (offset != NOT_IN_SCRATCH)
        return use(r, subject_of(r, buffer, number), offset);
    if (number == NO_HOLDING)
        return !buffer;
    const Holding *holding = &r->holdings->items[number];
    return holding->home == HOME_DEVICE && (!holding->is_sharded || holding->owner == node->owner);
}

static bool replay_op(Replay *r, const Entry *entry) {
    const Node *node = &r->g->nodes[entry->node];
    int64_t workspace_bytes = r->program->survey->nodes[entry->node].workspace_bytes;
    bool ok = !workspace_bytes || overwrite(r, WORKSPACE, entry->workspace_offset, workspace_bytes);
    for (int i = OP_MAX_INPUTS; ok && i < OP_MAX_OPERANDS; i++)
        ok = write_output(r, entry, &node->op, i);
    // After the writes, so that an op which tramples its own operand is caught.
    for (int i = 0; ok && i < OP_MAX_OPERANDS; i++)
        ok = finds_operand(r, node, op_operand(&node->op, i).buffer, entry->offsets[i]);
    return ok && (!workspace_bytes || use(r, WORKSPACE, entry->workspace_offset));
}

static bool replay_move(Replay *r, const Entry *entry) {
    int subject = subject_of(r, entry->buffer, entry->holding);
    unsigned char *history = &r->histories[subject];
    if (entry->offsets[0] == NOT_IN_SCRATCH)
        return entry->kind >= ENTRY_BROADCAST;
    if (entry->kind == ENTRY_STORE)
        *history = (unsigned char)((*history | STORED) & ~CHANGED);
    if (entry->kind == ENTRY_STORE || entry->kind == ENTRY_SUM)
        return use(r, subject, entry->offsets[0]);
    bool is_current = entry->buffer ? *history & STORED : !(*history & CHANGED);
    return is_current && overwrite(r, subject, entry->offsets[0], entry->bytes);
}

static bool replay_entry(Replay *r) {
    const Entry *entries = r->program->entries, *entry = &entries[r->now];
    r->stream = entry_stream(entry);
    if (entry->waits_for != NO_ENTRY) {
        if (entry->waits_for >= r->now || entries[entry->waits_for].event == NO_EVENT ||
            entry_stream(&entries[entry->waits_for]) == r->stream)
            return false;
        r->waited_for[r->stream] = (int)max_i64(r->waited_for[r->stream], entry->waits_for);
    }
    return entry->kind == ENTRY_OP ? replay_op(r, entry) : replay_move(r, entry);
}

static bool ports_present(Replay *r, BufferKind kind) {
    for (int i = 1; i < r->g->buffer_count; i++)
        if (r->g->buffers[i].kind == kind && !find(r, i, r->program->port_offsets[i]))
            return false;
    return true;
}

bool program_check(const Program *program, const Holdings *holdings, Error *error) {
    const Graph *g = program->survey->graph;
    int subjects = g->buffer_count + holdings->count;
    Replay r = {program,
                g,
                holdings,
                .now = NO_ENTRY,
                .waited_for = {NO_ENTRY, NO_ENTRY},
                .histories = NEW(unsigned char, subjects)};
    bool ok = true;
    for (int i = 1; ok && i < g->buffer_count; i++)
        if (g->buffers[i].kind == BUFFER_INPUT)
            ok = overwrite(&r, i, program->port_offsets[i], buffer_bytes(&g->buffers[i]));
    ok = ok && ports_present(&r, BUFFER_INPUT);
    while (ok && ++r.now < program->entry_count)
        ok = replay_entry(&r);
    ok = ok && ports_present(&r, BUFFER_OUTPUT);
    for (int i = 0; i < subjects; i++)
        ok = ok && !(r.histories[i] & CHANGED);
    free(r.contents);
    free(r.histories);
    return ok ||
           fail(error, "the plan for the %s reuses memory too early, at entry %d of %d; this is a bug in dit",
                g->component, r.now, program->entry_count);
}

// Replays a program on a model of the scratch region. It shares no logic with the code that built it.
#include "base/memory.h"
#include "engine/program.h"

enum { WORKSPACE = 0 };

// What a range of the scratch region holds now.
typedef struct {
    int buffer;
    int64_t offset, bytes;
    int written_by;
    int last_use[STREAM_COUNT];
} Content;

typedef struct {
    const Program *program;
    Content *contents;
    int count;
    int now;
    Stream stream;
    int waited_for[STREAM_COUNT]; // the latest entry of the other stream that each is known to follow
    unsigned char *lives;         // for each buffer: bit 0 or 1 once a plain or a recomputed op has begun it
} Replay;

static Content *find(Replay *r, int buffer, int64_t offset) {
    for (int i = r->count - 1; i >= 0; i--)
        if (r->contents[i].buffer == buffer && r->contents[i].offset == offset)
            return &r->contents[i];
    return NULL;
}

// Whether the range is inside the region, and all that it overwrites is done with.
static bool overwrite(Replay *r, int buffer, int64_t offset, int64_t bytes) {
    Stream other = r->stream == STREAM_COPY ? STREAM_COMPUTE : STREAM_COPY;
    bool safe = offset >= 0 && offset + bytes <= r->program->scratch_bytes;
    for (int i = r->count - 1; i >= 0; i--) {
        Content *old = &r->contents[i];
        if (old->offset < offset + bytes && offset < old->offset + old->bytes) {
            safe = safe && old->last_use[other] <= r->waited_for[r->stream];
            *old = r->contents[--r->count];
        }
    }
    Content content = {buffer, offset, bytes, r->now, {NO_ENTRY, NO_ENTRY}};
    content.last_use[r->stream] = r->now;
    APPEND(r->contents, r->count, content);
    return safe;
}

static bool use(Replay *r, int buffer, int64_t offset) {
    Content *content = find(r, buffer, offset);
    if (!content)
        return false;
    content->last_use[r->stream] = r->now;
    return content->written_by == NO_ENTRY || r->program->entries[content->written_by].stream == r->stream ||
           content->written_by <= r->waited_for[r->stream];
}

static bool replay_op(Replay *r, const Entry *entry) {
    const Graph *g = r->program->graph;
    const Op *op = &g->nodes[entry->node].op;
    bool ok =
        !entry->workspace_bytes || overwrite(r, WORKSPACE, entry->workspace_offset, entry->workspace_bytes);
    for (int i = OP_MAX_INPUTS; ok && i < OP_MAX_OPERANDS; i++) {
        int buffer = op_operand(op, i).buffer;
        if (entry->offsets[i] == NOT_IN_SCRATCH || find(r, buffer, entry->offsets[i]))
            continue;
        // A buffer that begins twice has lost what its first writers put there.
        unsigned char life = entry->recomputed ? 2 : 1;
        ok = !(r->lives[buffer] & life) && !(op->kind == OP_GEMM && op->params.gemm.accumulate) &&
             overwrite(r, buffer, entry->offsets[i], buffer_bytes(&g->buffers[buffer]));
        r->lives[buffer] |= life;
    }
    // After the writes, so that an op which tramples its own operand is caught.
    for (int i = 0; ok && i < OP_MAX_OPERANDS; i++)
        ok = entry->offsets[i] == NOT_IN_SCRATCH || use(r, op_operand(op, i).buffer, entry->offsets[i]);
    return ok && (!entry->workspace_bytes || use(r, WORKSPACE, entry->workspace_offset));
}

static bool replay_entry(Replay *r) {
    const Entry *entries = r->program->entries, *entry = &entries[r->now];
    r->stream = entry->stream;
    if (entry->waits_for != NO_ENTRY) {
        if (entry->waits_for >= r->now || entries[entry->waits_for].event == NO_EVENT ||
            entries[entry->waits_for].stream == entry->stream)
            return false;
        r->waited_for[r->stream] = (int)max_i64(r->waited_for[r->stream], entry->waits_for);
    }
    if (entry->stream == STREAM_COMPUTE)
        return replay_op(r, entry);
    return overwrite(r, entry->buffer, entry->offsets[0],
                     buffer_bytes(&r->program->graph->buffers[entry->buffer]));
}

static bool ports_present(Replay *r, BufferKind kind) {
    const Graph *g = r->program->graph;
    for (int i = 1; i < g->buffer_count; i++)
        if (g->buffers[i].kind == kind && !find(r, i, r->program->port_offsets[i]))
            return false;
    return true;
}

bool program_check(const Program *program, Error *error) {
    const Graph *g = program->graph;
    Replay r = {program, .now = NO_ENTRY, .waited_for = {NO_ENTRY, NO_ENTRY},
                .lives = NEW(unsigned char, g->buffer_count)};
    bool ok = true;
    for (int i = 1; ok && i < g->buffer_count; i++)
        if (g->buffers[i].kind == BUFFER_INPUT)
            ok = overwrite(&r, i, program->port_offsets[i], buffer_bytes(&g->buffers[i]));
    ok = ok && ports_present(&r, BUFFER_INPUT);
    while (ok && ++r.now < program->entry_count)
        ok = replay_entry(&r);
    ok = ok && ports_present(&r, BUFFER_OUTPUT);
    free(r.contents);
    free(r.lives);
    return ok ||
           fail(error, "the plan for the %s reuses memory too early, at entry %d of %d; this is a bug in dit",
                g->component, r.now, program->entry_count);
}

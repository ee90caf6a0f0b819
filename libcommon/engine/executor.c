#include "engine/executor.h"

#include "base/memory.h"
#include "base/progress.h"
#include "base/tool.h"
#include "engine/transfer.h"

struct Executor {
    Device *device;
    WeightStore *store;
    const Plan *plan;
    char *arena;
    Transfer *transfer;
    DeviceEvent *boundary; // orders the streams between programs
    DeviceEvent **events;
    int event_count;
};

static void *operand_address(const Executor *e, const Graph *g, Tensor t, int64_t offset) {
    const Buffer *buffer = &g->buffers[t.buffer];
    if (!t.buffer)
        return NULL;
    if (offset == NOT_IN_SCRATCH)
        offset = buffer->kind == BUFFER_WEIGHT ? e->plan->weight_offsets[buffer->weight]
                                               : e->plan->state_offsets[buffer->state];
    return e->arena + offset +
           (buffer->first_element + t.row * buffer->cols + t.col) * dtype_bytes(buffer->type);
}

static OpCall bind_call(const Executor *e, const Graph *g, const Entry *entry) {
    const Op *op = &g->nodes[entry->node].op;
    OpCall call = graph_describe_call(g, op);
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        call.in[i].data = operand_address(e, g, op->in[i], entry->offsets[i]);
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        call.out[i].data = operand_address(e, g, op->out[i], entry->offsets[OP_MAX_INPUTS + i]);
    call.workspace = entry->workspace_bytes ? e->arena + entry->workspace_offset : NULL;
    call.workspace_bytes = entry->workspace_bytes;
    return call;
}

typedef struct {
    const WeightStore *store;
    int weight;
    DType type;
    int threads;
} WeightSource;

static bool read_weight(const void *context, int64_t first, int64_t count, void *to, Error *error) {
    const WeightSource *source = context;
    return weights_read(source->store, source->weight, first, count, to, source->type, source->threads,
                        error);
}

static bool fetch(Executor *e, int weight, DType type, int64_t offset, Error *error) {
    const Weight *w = weights_get(e->store, weight);
    return transfer_upload(e->transfer, STREAM_COPY, e->arena + offset, type, w->rows * w->cols, read_weight,
                           &(WeightSource){e->store, weight, type, e->device->info.threads}, error);
}

static bool create_events(Executor *e, Error *error) {
    for (int i = 0; i < e->plan->program_count; i++)
        e->event_count = (int)max_i64(e->event_count, e->plan->programs[i].event_count);
    e->events = NEW(DeviceEvent *, e->event_count);
    for (int i = 0; i < e->event_count; i++)
        if (!e->device->api->event_create(e->device, &e->events[i], error))
            return false;
    return e->device->api->event_create(e->device, &e->boundary, error);
}

static bool warm_up(Executor *e, Error *error) {
    for (int p = 0; p < e->plan->program_count; p++) {
        const Program *program = &e->plan->programs[p];
        for (int n = 0; n < program->entry_count; n++) {
            if (program->entries[n].stream != STREAM_COMPUTE)
                continue;
            OpCall call = bind_call(e, program->graph, &program->entries[n]);
            if (!e->device->ops[call.kind])
                return fail(error, "%s has no %s op; use --device cpu", e->device->info.name,
                            op_name(call.kind));
            if (e->device->api->warm_up && !e->device->api->warm_up(e->device, &call, error))
                return false;
        }
    }
    return true;
}

static bool zero_states(Executor *e, Error *error) {
    int64_t count = e->plan->state_bytes / dtype_bytes(DTYPE_F32);
    OpCall call = {OP_ZERO, .out = {{e->arena + e->plan->state_offsets[0], DTYPE_F32, 1, count, count}}};
    return !count || e->device->ops[OP_ZERO](e->device, &call, error);
}

static bool load_weight(Executor *e, int handle, Error *error) {
    const Weight *weight = weights_get(e->store, handle);
    const Parameters *parameters = weights_parameters(e->store);
    for (StateKind state = STATE_WORKING; weight->is_trained && state <= STATE_MASTER; state++) {
        DType type = parameters->types[state];
        if (parameters->used[state] &&
            !fetch(e, handle, type, e->plan->state_offsets[state] + weight->first_element * dtype_bytes(type),
                   error))
            return false;
    }
    int64_t offset = e->plan->weight_offsets[handle];
    return offset == NOT_RESIDENT || fetch(e, handle, weight->type, offset, error);
}

bool executor_load(Executor *e, Error *error) {
    int count = weights_count(e->store);
    Progress progress = progress_start("loading", "tensors", 0, count);
    bool ok = e->device->api->synchronize(e->device, error);
    for (int w = 0; ok && w < count; w++) {
        ok = tool_stop_requested()
                 ? fail_try_again(error, "stopped by a signal while loading the model; run again")
                 : load_weight(e, w, error);
        // A small model needs no bar.
        if (e->plan->arena_bytes > GIB)
            progress_update(&progress, w + 1, NULL);
    }
    progress_finish(&progress);
    return ok && e->device->api->synchronize(e->device, error);
}

bool executor_open(Device *device, WeightStore *store, const Plan *plan, Executor **executor, Error *error) {
    Executor *e = *executor = NEW(Executor, 1);
    *e = (Executor){.device = device, .store = store, .plan = plan};
    const DeviceApi *api = device->api;
    return api->allocate(device, plan->arena_bytes, (void **)&e->arena, error) &&
           transfer_open(device, plan->arena_bytes, &e->transfer, error) && create_events(e, error) &&
           warm_up(e, error) && zero_states(e, error) && executor_load(e, error);
}

void executor_close(Executor *e) {
    if (!e)
        return;
    const DeviceApi *api = e->device->api;
    Error ignored;
    api->synchronize(e->device, &ignored);
    transfer_close(e->transfer);
    for (int i = 0; i < e->event_count && e->events[i]; i++)
        api->event_destroy(e->device, e->events[i]);
    if (e->boundary)
        api->event_destroy(e->device, e->boundary);
    api->release(e->device, e->arena);
    free(e->events);
    free(e);
}

static bool run_entry(Executor *e, const Program *program, const Entry *entry, Error *error) {
    const Buffer *fetched = &program->graph->buffers[entry->buffer];
    if (entry->stream == STREAM_COPY)
        return fetch(e, fetched->weight, fetched->type, entry->offsets[0], error);
    OpCall call = bind_call(e, program->graph, entry);
    return e->device->ops[call.kind](e->device, &call, error);
}

bool executor_run(Executor *e, const Program *program, Error *error) {
    Device *device = e->device;
    const DeviceApi *api = device->api;
    // The first fetches land on memory that the previous program may still be reading.
    if (program->event_count && (!api->event_record(device, e->boundary, STREAM_COMPUTE, error) ||
                                 !api->stream_wait(device, STREAM_COPY, e->boundary, error)))
        return false;
    for (int n = 0; n < program->entry_count; n++) {
        const Entry *entry = &program->entries[n];
        if (entry->waits_for != NO_ENTRY &&
            !api->stream_wait(device, entry->stream, e->events[program->entries[entry->waits_for].event],
                              error))
            return false;
        if (!run_entry(e, program, entry, error))
            return false;
        if (entry->event != NO_EVENT &&
            !api->event_record(device, e->events[entry->event], entry->stream, error))
            return false;
    }
    return true;
}

typedef struct {
    const char *data;
    DType from, to;
} HostSource;

static bool read_host(const void *context, int64_t first, int64_t count, void *to, Error *error) {
    (void)error;
    const HostSource *source = context;
    dtype_convert(to, source->to, source->data + first * dtype_bytes(source->from), source->from, count);
    return true;
}

bool executor_write(Executor *e, ArenaRange range, const void *data, DType type, Error *error) {
    return transfer_upload(e->transfer, STREAM_COMPUTE, e->arena + range.offset, range.type, range.count,
                           read_host, &(HostSource){data, type, range.type}, error);
}

bool executor_read(Executor *e, ArenaRange range, void *data, DType type, Error *error) {
    return transfer_download(e->transfer, data, type, e->arena + range.offset, range.type, range.count,
                             error);
}

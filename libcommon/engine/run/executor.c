#include "engine/run/executor.h"

#include "base/activity.h"
#include "base/clock.h"
#include "base/memory.h"

// How many weights the system is asked to read ahead of the fetches.
enum { WEIGHTS_READ_AHEAD = 4 };

struct Executor {
    Storage storage;
    Device *device;
    const Holdings *holdings;
    DeviceEvent **events; // the last orders the streams between programs
    int event_count;
    double streaming_seconds;
};

// Where it is resident on this rank, or else where the program has room for it.
static char *address(const Executor *e, int number, int64_t scratch_offset) {
    const Holding *holding = number == NO_HOLDING ? NULL : &e->holdings->items[number];
    bool is_resident = holding && holding->home == HOME_DEVICE && holding->offset != NOT_HERE;
    return e->storage.arena + (is_resident ? holding->offset : scratch_offset);
}

static void *operand_address(const Executor *e, const Survey *survey, Tensor t, int64_t scratch_offset) {
    if (!t.buffer)
        return NULL;
    const Buffer *buffer = &survey->graph->buffers[t.buffer];
    int holding = survey->holdings[t.buffer];
    int64_t byte = (buffer->first_element + t.row * buffer->cols + t.col) * dtype_bytes(buffer->type);
    return address(e, holding, scratch_offset) +
           (holding == NO_HOLDING ? byte : byte - e->holdings->items[holding].first_byte);
}

static OpCall bind_call(const Executor *e, const Survey *survey, const Entry *entry) {
    const Op *op = &survey->graph->nodes[entry->node].op;
    OpCall call = graph_describe_call(survey->graph, op);
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        call.in[i].data = operand_address(e, survey, op->in[i], entry->offsets[i]);
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        call.out[i].data = operand_address(e, survey, op->out[i], entry->offsets[OP_MAX_INPUTS + i]);
    call.workspace_bytes = survey->nodes[entry->node].workspace_bytes;
    call.workspace = call.workspace_bytes ? e->storage.arena + entry->workspace_offset : NULL;
    return call;
}

static bool is_own_op(const Executor *e, const Program *program, const Entry *entry) {
    if (entry->kind != ENTRY_OP)
        return false;
    int owner = program->survey->graph->nodes[entry->node].owner;
    return owner == EVERY_RANK || owner == e->device->info.rank;
}

static bool create_events(Executor *e, const Plan *plan, Error *error) {
    for (int i = 0; i < plan->program_count; i++)
        e->event_count = (int)max_i64(e->event_count, plan->programs[i].event_count + 1);
    e->events = NEW(DeviceEvent *, e->event_count);
    for (int i = 0; i < e->event_count; i++)
        if (!e->device->api->event_create(e->device, &e->events[i], error))
            return false;
    return true;
}

static bool warm_up(Executor *e, const Plan *plan, Error *error) {
    for (const Program *program = plan->programs; program < plan->programs + plan->program_count; program++) {
        for (const Entry *entry = program->entries; entry < program->entries + program->entry_count;
             entry++) {
            if (!is_own_op(e, program, entry))
                continue;
            OpCall call = bind_call(e, program->survey, entry);
            if (!e->device->ops[call.kind])
                return fail(error, "%s has no %s op; use --device cpu", e->device->info.name,
                            op_name(call.kind));
            if (e->device->api->warm_up && !e->device->api->warm_up(e->device, &call, error))
                return false;
        }
    }
    return true;
}

bool executor_open(Device *device, const WeightStore *store, const Plan *plan, StorageOptions options,
                   Executor **executor, Error *error) {
    Executor *e = *executor = NEW(Executor, 1);
    *e = (Executor){.device = device, .holdings = &plan->holdings};
    return storage_open(&e->storage, device, store, plan, options, error) && create_events(e, plan, error) &&
           warm_up(e, plan, error) && storage_zero_states(&e->storage, error) &&
           storage_load(&e->storage, error) &&
           (!device->api->finish_warm_up || device->api->finish_warm_up(device, error));
}

void executor_close(Executor *e) {
    if (!e)
        return;
    storage_close(&e->storage);
    for (int i = 0; i < e->event_count; i++)
        e->device->api->event_destroy(e->device, e->events[i]);
    free(e->events);
    free(e);
}

Storage *executor_storage(Executor *e) {
    return &e->storage;
}

double executor_streaming_seconds(const Executor *e) {
    return e->device->info.kind == DEVICE_CUDA ? e->storage.reading_seconds : e->streaming_seconds;
}

// So that the disk works while the device does.
static void read_ahead(const Executor *e, const Program *program, const Entry *entry) {
    for (int ahead = 0; ++entry < program->entries + program->entry_count;) {
        if (entry->kind == ENTRY_FETCH && !entry->buffer &&
            e->holdings->items[entry->holding].home == HOME_FILES && ++ahead == WEIGHTS_READ_AHEAD) {
            storage_announce_weight(&e->storage, entry->holding);
            return;
        }
    }
}

static bool copy(Executor *e, const Program *program, const Entry *entry, Error *error) {
    const Holding *holding = entry->buffer ? NULL : &e->holdings->items[entry->holding];
    char *room = e->storage.arena + entry->offsets[0];
    if (holding && holding->home == HOME_FILES) {
        if (e->storage.options.reads_disk)
            read_ahead(e, program, entry);
        return storage_fetch_weight(&e->storage, entry->holding, room, error);
    }
    if (holding && holding->offset == NOT_HERE)
        return true;
    int64_t offset =
        holding ? holding->offset : e->storage.plan->activation_spill_offset + entry->spill_offset;
    return entry->kind == ENTRY_FETCH ? spill_fetch(e->storage.spill, room, offset, entry->bytes, error)
                                      : spill_store(e->storage.spill, offset, room, entry->bytes, error);
}

static bool clear(Executor *e, const Entry *entry, Error *error) {
    return e->holdings->items[entry->holding].offset != NOT_HERE ||
           storage_zero(&e->storage, entry->offsets[0], entry->bytes, error);
}

static bool exchange(Executor *e, const Program *program, const Entry *entry, Error *error) {
    const Holding *holding = entry->buffer ? NULL : &e->holdings->items[entry->holding];
    Collective call = {COLLECTIVE_SUM_ALL, address(e, entry->holding, entry->offsets[0]),
                       .type = holding ? holding->type : program->survey->graph->buffers[entry->buffer].type};
    call.count = entry->bytes / dtype_bytes(call.type);
    if (holding && entry->kind != ENTRY_SUM_AT_END) {
        call.kind = entry->kind == ENTRY_SUM ? COLLECTIVE_SUM_TO_ROOT : COLLECTIVE_BROADCAST;
        call.root = holding->owner;
    }
    return e->device->api->collective(e->device, STREAM_COPY, &call, error);
}

static bool run_entry(Executor *e, const Program *program, const Entry *entry, bool ends_step, Error *error) {
    if (is_own_op(e, program, entry)) {
        OpCall call = bind_call(e, program->survey, entry);
        return e->device->ops[call.kind](e->device, &call, error);
    }
    if (entry->kind == ENTRY_OP || (entry->kind == ENTRY_SUM_AT_END && !ends_step))
        return true;
    if (entry->kind == ENTRY_CLEAR)
        return clear(e, entry, error);
    if (entry->kind != ENTRY_FETCH && entry->kind != ENTRY_STORE)
        return exchange(e, program, entry, error);
    double began = clock_seconds();
    bool ok = copy(e, program, entry, error);
    e->streaming_seconds += clock_seconds() - began;
    return ok;
}

static bool time_entry(Executor *e, const Program *program, const Entry *entry, bool ends_step,
                       Profile *profile, Error *error) {
    bool ok = e->device->api->synchronize(e->device, error);
    double began = clock_seconds();
    ok =
        ok && run_entry(e, program, entry, ends_step, error) && e->device->api->synchronize(e->device, error);
    profile_add(profile, program, entry, clock_seconds() - began);
    return ok;
}

// What is queued on `later` from now on follows all that is queued on the other stream.
static bool order_streams(Executor *e, Stream later, Error *error) {
    DeviceEvent *event = e->events[e->event_count - 1];
    return e->device->api->event_record(e->device, event, later == STREAM_COPY ? STREAM_COMPUTE : STREAM_COPY,
                                        error) &&
           e->device->api->stream_wait(e->device, later, event, error);
}

bool executor_run(Executor *e, const Program *program, bool ends_step, Profile *profile, Error *error) {
    Device *device = e->device;
    const DeviceApi *api = device->api;
    // The scratch region is the previous program's until it is done, and then the next one's.
    if (program->uses_copy_stream && !order_streams(e, STREAM_COPY, error))
        return false;
    for (const Entry *entry = program->entries; entry < program->entries + program->entry_count; entry++) {
        Stream stream = entry_stream(entry);
        activity_note();
        if (entry->waits_for != NO_ENTRY &&
            !api->stream_wait(device, stream, e->events[program->entries[entry->waits_for].event], error))
            return false;
        if (!(profile ? time_entry(e, program, entry, ends_step, profile, error)
                      : run_entry(e, program, entry, ends_step, error)))
            return false;
        if (entry->event != NO_EVENT && !api->event_record(device, e->events[entry->event], stream, error))
            return false;
    }
    return !program->uses_copy_stream || order_streams(e, STREAM_COMPUTE, error);
}

#include "engine/run/executor.h"

#include "base/activity.h"
#include "base/clock.h"
#include "base/memory.h"

// How many weights the system is asked to read ahead of the fetches.
enum { WEIGHTS_READ_AHEAD = 4 };

// A tensor that is resident on this rank is at its own offset, and anything else is in the scratch region.
static char *address(const Executor *e, const PersistentTensor *tensor, int64_t scratch_offset) {
    bool is_resident = tensor && tensor->home == HOME_DEVICE && tensor->offset != NO_OFFSET;
    return e->storage.arena + (is_resident ? tensor->offset : scratch_offset);
}

static void *operand_address(const Executor *e, const Program *program, Tensor t, int64_t scratch_offset) {
    if (!t.buffer)
        return NULL;
    const Buffer *buffer = &program->graph->buffers[t.buffer];
    const PersistentTensor *tensor = persistent_at(e->persistent, program->costs->persistent_of[t.buffer]);
    int64_t byte = (buffer->first_element + t.row * buffer->cols + t.col) * dtype_bytes(buffer->type);
    return address(e, tensor, scratch_offset) + (byte - (tensor ? tensor->first_byte : 0));
}

static OpCall bind_call(const Executor *e, const Program *program, const Instruction *instr) {
    const Op *op = &program->graph->nodes[instr->node].op;
    OpCall call = graph_describe_call(program->graph, op);
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        call.in[i].data = operand_address(e, program, op->in[i], instr->offsets[i]);
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        call.out[i].data = operand_address(e, program, op->out[i], instr->offsets[OP_MAX_INPUTS + i]);
    call.workspace_bytes = program->costs->nodes[instr->node].workspace_bytes;
    call.workspace = call.workspace_bytes ? e->storage.arena + instr->workspace_offset : NULL;
    return call;
}

static bool is_own_op(const Executor *e, const Program *program, const Instruction *instr) {
    if (instr->kind != INSTR_OP)
        return false;
    int owner = program->graph->nodes[instr->node].owner;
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
        for (const Instruction *instr = program->code; instr < program->code + program->count; instr++) {
            if (!is_own_op(e, program, instr))
                continue;
            OpCall call = bind_call(e, program, instr);
            if (!e->device->ops[call.kind])
                return fail(error, "%s has no %s op; use --device cpu", e->device->info.name,
                            op_name(call.kind));
            if (e->device->api->warm_up && !e->device->api->warm_up(e->device, &call, error))
                return false;
        }
    }
    return true;
}

bool executor_open(Executor *e, Device *device, const WeightStore *store, const Plan *plan,
                   StorageOptions options, Error *error) {
    *e = (Executor){.device = device, .persistent = &plan->persistent};
    return storage_open(&e->storage, device, store, plan, options, error) && create_events(e, plan, error) &&
           warm_up(e, plan, error) &&
           (!plan->state_bytes || storage_zero(&e->storage, plan->scratch_bytes, plan->state_bytes, error)) &&
           storage_load(&e->storage, error) &&
           (!device->api->finish_warm_up || device->api->finish_warm_up(device, error));
}

void executor_close(Executor *e) {
    if (!e->device)
        return;
    storage_close(&e->storage);
    for (int i = 0; i < e->event_count; i++)
        e->device->api->event_destroy(e->device, e->events[i]);
    free(e->events);
}

// Starts the disk on a later weight, so that it works while the device does.
static void read_ahead(const Executor *e, const Program *program, const Instruction *instr) {
    for (int ahead = 0; ++instr < program->code + program->count;) {
        if (instr->kind == INSTR_FETCH && !instr->buffer &&
            e->persistent->items[instr->persistent].home == HOME_FILES && ++ahead == WEIGHTS_READ_AHEAD) {
            storage_read_ahead(&e->storage, instr->persistent);
            return;
        }
    }
}

static bool fetch_or_store(Executor *e, const Program *program, const Instruction *instr, Error *error) {
    const PersistentTensor *tensor = persistent_at(e->persistent, instr->persistent);
    Storage *s = &e->storage;
    char *scratch = s->arena + instr->offsets[0];
    if (tensor && tensor->home == HOME_FILES) {
        if (s->options.reads_disk)
            read_ahead(e, program, instr);
        return storage_fetch_weight(s, instr->persistent, scratch, error);
    }
    if (tensor && tensor->offset == NO_OFFSET) // another rank's shard
        return true;
    int64_t offset = tensor ? tensor->offset : s->plan->activation_spill_offset + instr->spill_offset;
    return instr->kind == INSTR_FETCH ? spill_fetch(&s->spill, scratch, offset, instr->bytes, error)
                                      : spill_store(&s->spill, offset, scratch, instr->bytes, error);
}

static bool run_collective(Executor *e, const Program *program, const Instruction *instr, Error *error) {
    const PersistentTensor *tensor = persistent_at(e->persistent, instr->persistent);
    Collective call = {COLLECTIVE_SUM_ALL, address(e, tensor, instr->offsets[0]),
                       .type = tensor ? tensor->type : program->graph->buffers[instr->buffer].type};
    call.count = instr->bytes / dtype_bytes(call.type);
    if (tensor && instr->kind != INSTR_ALL_REDUCE) {
        call.kind = instr->kind == INSTR_REDUCE ? COLLECTIVE_SUM_TO_ROOT : COLLECTIVE_BROADCAST;
        call.root = tensor->owner;
    }
    return e->device->api->collective(e->device, STREAM_COPY, &call, error);
}

static bool execute(Executor *e, const Program *program, const Instruction *instr, bool ends_step,
                    Error *error) {
    if (is_own_op(e, program, instr)) {
        OpCall call = bind_call(e, program, instr);
        return e->device->ops[call.kind](e->device, &call, error);
    }
    if (instr->kind == INSTR_OP || (instr->kind == INSTR_ALL_REDUCE && !ends_step))
        return true;
    if (instr->kind == INSTR_ZERO)
        return e->persistent->items[instr->persistent].offset != NO_OFFSET ||
               storage_zero(&e->storage, instr->offsets[0], instr->bytes, error);
    if (instr->kind != INSTR_FETCH && instr->kind != INSTR_STORE)
        return run_collective(e, program, instr, error);
    double began = clock_seconds();
    bool ok = fetch_or_store(e, program, instr, error);
    e->streaming_seconds += clock_seconds() - began;
    return ok;
}

static bool execute_timed(Executor *e, const Program *program, const Instruction *instr, bool ends_step,
                          Profile *profile, Error *error) {
    bool ok = e->device->api->synchronize(e->device, error);
    double began = clock_seconds();
    ok = ok && execute(e, program, instr, ends_step, error) && e->device->api->synchronize(e->device, error);
    profile_add(profile, program, instr, clock_seconds() - began);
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
    // Programs share the scratch region, so this one's copies wait for the previous program, and the next
    // program waits for them.
    if (program->uses_copy_stream && !order_streams(e, STREAM_COPY, error))
        return false;
    for (const Instruction *instr = program->code; instr < program->code + program->count; instr++) {
        Stream stream = instruction_stream(instr);
        activity_note();
        if (instr->waits_for != NO_INSTR &&
            !api->stream_wait(device, stream, e->events[program->code[instr->waits_for].event], error))
            return false;
        if (!(profile ? execute_timed(e, program, instr, ends_step, profile, error)
                      : execute(e, program, instr, ends_step, error)))
            return false;
        if (instr->event != NO_EVENT && !api->event_record(device, e->events[instr->event], stream, error))
            return false;
    }
    return !program->uses_copy_stream || order_streams(e, STREAM_COMPUTE, error);
}

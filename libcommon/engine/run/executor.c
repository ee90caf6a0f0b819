#include "engine/run/executor.h"

#include "base/activity.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/progress.h"
#include "cli/tool.h"

// How many weights the system is asked to read ahead of the fetches.
enum { WEIGHTS_READ_AHEAD = 4 };
// No more than these compile in about the time that the weights take to load.
enum { FEW_COMPILATIONS = 8 };

// A tensor that is resident on this rank is at its own offset, and anything else is in the scratch region.
static char *address(const Storage *s, const PersistentTensor *tensor, int64_t scratch_offset) {
    bool is_resident = tensor && tensor->home == HOME_DEVICE && tensor->offset != NO_OFFSET;
    return s->arena + (is_resident ? tensor->offset : scratch_offset);
}

static void *operand_address(const Storage *s, const Program *program, Tensor t, int64_t scratch_offset) {
    if (!t.buffer)
        return NULL;
    const Buffer *buffer = &program->graph->buffers[t.buffer];
    const PersistentTensor *tensor =
        persistent_at(&s->plan->persistent, program->costs->persistent_of[t.buffer]);
    int64_t byte = (buffer->first_element + t.row * buffer_stride(program->graph, buffer) + t.col) *
                   dtype_bytes(buffer->type);
    return address(s, tensor, scratch_offset) + (byte - (tensor ? tensor->first_byte : 0));
}

static OpCall bind_call(const Storage *s, const Program *program, const Instruction *instr) {
    const Op *op = &program->graph->nodes[instr->node].op;
    OpCall call = graph_describe_call(program->graph, op);
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        call.in[i].data = operand_address(s, program, op->in[i], instr->offsets[i]);
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        call.out[i].data = operand_address(s, program, op->out[i], instr->offsets[OP_MAX_INPUTS + i]);
    call.workspace_bytes = program->costs->nodes[instr->node].workspace_bytes;
    call.workspace = call.workspace_bytes ? s->arena + instr->workspace_offset : NULL;
    return call;
}

static bool is_own_op(const Storage *s, const Program *program, const Instruction *instr) {
    if (instr->kind != INSTR_OP)
        return false;
    int owner = program->graph->nodes[instr->node].owner;
    return owner == EVERY_RANK || owner == s->device->info.rank;
}

static bool warm_up(Storage *s, const Program *program, Error *error) {
    for (const Instruction *instr = program->code; instr < program->code + program->count; instr++) {
        if (!is_own_op(s, program, instr))
            continue;
        OpCall call = bind_call(s, program, instr);
        if (!s->device->ops[call.kind])
            return fail(error, "%s has no %s op; use --device cpu", s->device->info.name, op_name(call.kind));
        if (s->device->api->warm_up && !s->device->api->warm_up(s->device, &call, error))
            return false;
    }
    return true;
}

// The kernels have been compiling since the warm-ups.
static bool await_compilations(Device *device, Error *error) {
    int done, total = device->api->count_compilations(device, &done);
    if (total <= FEW_COMPILATIONS)
        return true;
    log_note("cuDNN compiles %d attention kernels for the run's image, caption and batch sizes, up to a "
             "second each; %d are left",
             total, total - done);
    Progress progress = progress_start("compiling", "kernels", done, total);
    while (done < total && !tool_stop_requested()) {
        clock_sleep(0.05);
        device->api->count_compilations(device, &done);
        progress_update(&progress, done, NULL);
    }
    progress_finish(&progress);
    return done == total || fail_try_again(error, "stopped by a signal while compiling kernels; run again");
}

bool executor_open(Executor *e, Error *error) {
    Storage *s = &e->storage;
    Device *device = s->device;
    const Plan *plan = s->plan;
    if (!storage_open(s, error))
        return false;
    for (int i = 0; i < plan->program_count; i++)
        e->event_count = (int)max_i64(e->event_count, plan->programs[i].event_count + 1);
    e->events = NEW(DeviceEvent *, e->event_count);
    for (int i = 0; i < e->event_count; i++)
        if (!device->api->event_create(device, &e->events[i], error))
            return false;
    for (int i = 0; i < plan->program_count; i++)
        if (!warm_up(s, &plan->programs[i], error))
            return false;
    return storage_clear_states(s, error) && storage_load(s, error) &&
           (!device->api->warm_up ||
            (await_compilations(device, error) && device->api->finish_warm_up(device, error)));
}

void executor_close(Executor *e) {
    Device *device = e->storage.device;
    if (!device)
        return;
    storage_close(&e->storage);
    for (int i = 0; i < e->event_count; i++)
        device->api->event_destroy(device, e->events[i]);
    free(e->events);
}

// Asks the system to start reading a later weight, so that the disk works while the device does.
static void read_ahead(const Storage *s, const Program *program, const Instruction *instr) {
    for (int ahead = 0; ahead < WEIGHTS_READ_AHEAD;) {
        if (++instr == program->code + program->count)
            return;
        ahead += instr->kind == INSTR_FETCH && !instr->buffer &&
                 s->plan->persistent.items[instr->persistent].home == HOME_FILES &&
                 !s->pinned.copies[instr->persistent];
    }
    storage_read_ahead(s, instr->persistent);
}

static bool fetch_or_store(Storage *s, const Program *program, const Instruction *instr,
                           const PersistentTensor *tensor, Error *error) {
    Array scratch = {s->arena + instr->offsets[0], DTYPE_U8, instr->bytes};
    if (tensor && tensor->home == HOME_FILES) {
        if (s->plan->host.reads_disk && !s->pinned.copies[instr->persistent])
            read_ahead(s, program, instr);
        return storage_fetch_weight(s, instr->persistent, scratch.data, error);
    }
    if (tensor && tensor->offset == NO_OFFSET) // another rank's shard
        return true;
    int64_t offset = tensor ? tensor->offset : s->plan->activation_spill_offset + instr->spill_offset;
    return (instr->kind == INSTR_FETCH ? spill_to_device : spill_from_device)(&s->spill, offset, scratch,
                                                                              error);
}

static bool run_collective(Storage *s, const Program *program, const Instruction *instr,
                           const PersistentTensor *tensor, Error *error) {
    Collective call = {COLLECTIVE_SUM_ALL, address(s, tensor, instr->offsets[0]),
                       .type = tensor ? tensor->type : program->graph->buffers[instr->buffer].type};
    call.count = instr->bytes / dtype_bytes(call.type);
    if (tensor && instr->kind != INSTR_ALL_REDUCE) {
        call.kind = instr->kind == INSTR_REDUCE ? COLLECTIVE_SUM_TO_ROOT : COLLECTIVE_BROADCAST;
        call.root = tensor->owner;
    }
    return s->device->api->collective(s->device, STREAM_COPY, &call, error);
}

static bool execute(Executor *e, const Program *program, const Instruction *instr, bool ends_step,
                    Error *error) {
    Storage *s = &e->storage;
    if (is_own_op(s, program, instr)) {
        OpCall call = bind_call(s, program, instr);
        return s->device->ops[call.kind](s->device, &call, error);
    }
    if (instr->kind == INSTR_OP || (instr->kind == INSTR_ALL_REDUCE && !ends_step))
        return true;
    const PersistentTensor *tensor = persistent_at(&s->plan->persistent, instr->persistent);
    // The rank that keeps the gradient adds to its sum so far. The others start from zero.
    if (instr->kind == INSTR_ZERO)
        return (tensor && tensor->offset != NO_OFFSET) ||
               storage_zero(s, instr->offsets[0], instr->bytes, error);
    if (is_collective(instr))
        return run_collective(s, program, instr, tensor, error);
    double began = clock_seconds();
    bool ok = fetch_or_store(s, program, instr, tensor, error);
    e->streaming_seconds += clock_seconds() - began;
    return ok;
}

// Makes what is queued on `later` from now on wait for all that is queued on `earlier`.
static bool order_streams(Executor *e, Stream earlier, Stream later, Error *error) {
    Device *device = e->storage.device;
    DeviceEvent *event = e->events[e->event_count - 1];
    return device->api->event_record(device, event, earlier, error) &&
           device->api->stream_wait(device, later, event, error);
}

bool executor_run(Executor *e, const Program *program, bool ends_step, Profile *profile, Error *error) {
    Device *device = e->storage.device;
    const DeviceApi *api = device->api;
    // Programs share the scratch region, so this one's copies wait for the previous program, and the next
    // program waits for them.
    if (program->uses_copy_stream && !order_streams(e, STREAM_COMPUTE, STREAM_COPY, error))
        return false;
    for (const Instruction *instr = program->code; instr < program->code + program->count; instr++) {
        Stream stream = instruction_stream(instr);
        activity_note();
        if (instr->waits_for != NO_INSTR &&
            !api->stream_wait(device, stream, e->events[program->code[instr->waits_for].event], error))
            return false;
        if (profile && !api->synchronize(device, error))
            return false;
        double began = profile ? clock_seconds() : 0;
        if (!execute(e, program, instr, ends_step, error) || (profile && !api->synchronize(device, error)))
            return false;
        if (profile)
            profile_add(profile, program, instr, clock_seconds() - began);
        if (instr->event != NO_EVENT && !api->event_record(device, e->events[instr->event], stream, error))
            return false;
    }
    return !program->uses_copy_stream || order_streams(e, STREAM_COPY, STREAM_COMPUTE, error);
}

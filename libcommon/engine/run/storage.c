#include "engine/run/storage.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/progress.h"
#include "cli/tool.h"

#include <assert.h>
#include <fcntl.h>

// Linux truncates a longer posix_fadvise range to the size of one disk request.
#define ADVICE_BYTES (256 * KIB)

bool storage_open(Storage *s, Device *device, const WeightStore *store, const Plan *plan,
                  StorageOptions options, Error *error) {
    *s = (Storage){device, store, plan, .options = options};
    const DeviceApi *api = device->api;
    return api->allocate(device, plan->arena_bytes, (void **)&s->arena, error) &&
           (device->info.ranks == 1 ||
            api->allocate(device, STORAGE_EXCHANGE_BYTES, (void **)&s->exchange, error)) &&
           transfer_open(device, plan->arena_bytes, &s->transfer, error) &&
           (!plan->spill_bytes ||
            spill_open(&s->spill, device, s->transfer, plan->spill_bytes, options.spill_folder, error));
}

void storage_close(Storage *s) {
    Error ignored;
    s->device->api->synchronize(s->device, &ignored);
    spill_close(&s->spill);
    transfer_close(s->transfer);
    s->device->api->release(s->device, s->exchange);
    s->device->api->release(s->device, s->arena);
}

bool storage_zero(Storage *s, int64_t offset, int64_t bytes, Error *error) {
    int64_t count = bytes / dtype_bytes(DTYPE_F32);
    OpCall call = {OP_ZERO, .out = {{s->arena + offset, DTYPE_F32, 1, count, count}}};
    return s->device->ops[OP_ZERO](s->device, &call, error);
}

const PersistentTensor *storage_tensor(const Storage *s, StateRange range) {
    const PersistentList *list = &s->plan->persistent;
    return &list->items[persistent_find(list, range.state, range.first * dtype_bytes(range.type))];
}

// In the arena or the spill area. `element` counts from the start of the tensor's state.
static int64_t element_offset(const PersistentTensor *tensor, int64_t element) {
    return tensor->offset + element * dtype_bytes(tensor->type) - tensor->first_byte;
}

// Fills a part of a persistent tensor, if this rank keeps it.
static bool fill(Storage *s, Stream stream, const PersistentTensor *tensor, int64_t first, int64_t count,
                 TransferSource source, const void *context, Error *error) {
    if (tensor->offset == NO_OFFSET)
        return true;
    int64_t offset = element_offset(tensor, first);
    if (tensor->home == HOME_DEVICE)
        return transfer_upload(s->transfer, stream, s->arena + offset, tensor->type, count, source, context,
                               error);
    return s->device->api->synchronize(s->device, error) &&
           spill_write(&s->spill, offset, tensor->type, count, source, context, error);
}

typedef struct {
    const Storage *storage;
    int weight;
    DType type;
    double *seconds; // grows by the time that reads take; may be NULL
} WeightSource;

static bool read_weight(const void *context, int64_t first, int64_t count, void *to, Error *error) {
    const WeightSource *source = context;
    double began = clock_seconds();
    bool ok = weights_read(source->storage->store, source->weight, first, count, to, source->type,
                           source->storage->device->info.threads, error);
    if (source->seconds)
        *source->seconds += clock_seconds() - began;
    return ok;
}

void storage_read_ahead(const Storage *s, int handle) {
    const Weight *weight = weights_get(s->store, handle);
    for (const WeightPart *part = weight->parts; part < weight->parts + weight->part_count && part->source;
         part++)
        for (int64_t done = 0; done < part->source->bytes; done += ADVICE_BYTES)
            (void)posix_fadvise(part->source->fd, part->source->offset + done, ADVICE_BYTES,
                                POSIX_FADV_WILLNEED);
}

bool storage_fetch_weight(Storage *s, int handle, void *to, Error *error) {
    const Weight *w = weights_get(s->store, handle);
    return transfer_upload(s->transfer, STREAM_COPY, to, w->type, w->rows * w->cols, read_weight,
                           &(WeightSource){s, handle, w->type, &s->reading_seconds}, error);
}

// A trained weight is the initial value of both the working copy and the master.
static bool load_weight(Storage *s, int handle, Error *error) {
    const Weight *w = weights_get(s->store, handle);
    if (!w->is_trained)
        return fill(s, STREAM_COPY, &s->plan->persistent.items[handle], 0, w->rows * w->cols, read_weight,
                    &(WeightSource){s, handle, w->type, NULL}, error);
    const Parameters *p = weights_parameters(s->store);
    for (StateKind state = STATE_WORKING; state <= STATE_MASTER; state++) {
        StateRange range = {state, p->types[state], w->first_element, w->rows * w->cols};
        if (p->used[state] && !fill(s, STREAM_COPY, storage_tensor(s, range), range.first, range.count,
                                    read_weight, &(WeightSource){s, handle, range.type, NULL}, error))
            return false;
    }
    return true;
}

bool storage_load(Storage *s, Error *error) {
    int count = weights_count(s->store);
    Progress progress = progress_start("loading", "tensors", 0, count);
    bool ok = s->device->api->synchronize(s->device, error);
    for (int w = 0; ok && w < count; w++) {
        ok = tool_stop_requested()
                 ? fail_try_again(error, "stopped by a signal while loading the model; run again")
                 : load_weight(s, w, error);
        // A small model needs no progress bar.
        if (s->plan->arena_bytes > GIB)
            progress_update(&progress, w + 1, NULL);
    }
    progress_finish(&progress);
    return ok && s->device->api->synchronize(s->device, error);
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

bool storage_write(Storage *s, ArenaRange range, const void *data, DType type, Error *error) {
    return transfer_upload(s->transfer, STREAM_COMPUTE, s->arena + range.offset, range.type, range.count,
                           read_host, &(HostSource){data, type, range.type}, error);
}

bool storage_queue_read(Storage *s, ArenaRange range, void *data, DType type, Error *error) {
    return transfer_download(s->transfer, STREAM_COMPUTE, data, type, s->arena + range.offset, range.type,
                             range.count, error);
}

bool storage_finish_reads(Storage *s, Error *error) {
    return transfer_finish(s->transfer, STREAM_COMPUTE, error);
}

bool storage_write_state(Storage *s, StateRange range, const void *data, DType type, Error *error) {
    return fill(s, STREAM_COMPUTE, storage_tensor(s, range), range.first, range.count, read_host,
                &(HostSource){data, type, range.type}, error);
}

bool storage_read_state(Storage *s, StateRange range, void *data, DType type, Error *error) {
    const PersistentTensor *tensor = storage_tensor(s, range);
    assert(tensor->offset != NO_OFFSET);
    int64_t offset = element_offset(tensor, range.first);
    if (tensor->home == HOME_DEVICE)
        return storage_queue_read(s, (ArenaRange){offset, range.type, range.count}, data, type, error) &&
               storage_finish_reads(s, error);
    return s->device->api->synchronize(s->device, error) &&
           spill_read(&s->spill, offset, range.type, range.count, data, type, error);
}

bool storage_stage_state(Storage *s, StateRange range, Error *error) {
    AUTO_FREE char *data = NEW(char, (range.count * dtype_bytes(range.type)));
    return storage_read_state(s, range, data, range.type, error) &&
           transfer_upload(s->transfer, STREAM_COPY, s->exchange, range.type, range.count, read_host,
                           &(HostSource){data, range.type, range.type}, error);
}

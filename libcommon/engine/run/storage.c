#include "engine/run/storage.h"

#include "base/clock.h"
#include "base/progress.h"
#include "cli/tool.h"

#include <assert.h>
#include <fcntl.h>

// Linux truncates a longer posix_fadvise range to the size of one disk request.
#define ADVICE_BYTES (256 * KIB)

bool storage_open(Storage *s, Error *error) {
    Device *device = s->transfer.device = s->device;
    s->spill.transfer = &s->transfer;
    s->pinned = pinned_weights_create(device, s->store->count, s->host_floor_bytes);
    return device->api->allocate(device, s->plan->arena_bytes, (void **)&s->arena, error) &&
           (device->info.ranks == 1 ||
            device->api->allocate(device, STORAGE_EXCHANGE_BYTES, (void **)&s->exchange, error)) &&
           transfer_open(&s->transfer, s->plan->arena_bytes, error) &&
           (!s->plan->spill_bytes ||
            spill_open(&s->spill, s->plan->spill_bytes, s->plan->host.spills_to_file ? s->spill_folder : NULL,
                       error));
}

void storage_close(Storage *s) {
    Error ignored;
    s->device->api->synchronize(s->device, &ignored);
    pinned_weights_release(&s->pinned);
    spill_close(&s->spill);
    transfer_close(&s->transfer);
    s->device->api->release(s->device, s->exchange);
    s->device->api->release(s->device, s->arena);
}

bool storage_zero(Storage *s, int64_t offset, int64_t bytes, Error *error) {
    int64_t count = bytes / dtype_bytes(DTYPE_F32);
    OpCall call = {OP_ZERO, .out = {{s->arena + offset, DTYPE_F32, 1, count, count}}};
    return s->device->ops[OP_ZERO](s->device, &call, error);
}

// Weights are loaded over their part of the spill area, and activations are stored before they are fetched.
// So only the states are cleared.
bool storage_clear_states(Storage *s, Error *error) {
    const Plan *plan = s->plan;
    for (int i = plan->persistent.first_of[0]; i < plan->persistent.count; i++) {
        const PersistentTensor *tensor = &plan->persistent.items[i];
        if (tensor->home == HOME_SPILL && tensor->offset != NO_OFFSET)
            spill_clear(&s->spill, tensor->offset, tensor->bytes);
    }
    return !plan->state_bytes || storage_zero(s, plan->scratch_bytes, plan->state_bytes, error);
}

const PersistentTensor *storage_tensor(const Storage *s, StateRange range) {
    const PersistentList *list = &s->plan->persistent;
    return &list->items[persistent_find(list, range.state, range.first * dtype_bytes(range.type))];
}

// The byte offset in the arena or the spill area. `element` counts from the start of the tensor's state.
static int64_t element_offset(const PersistentTensor *tensor, int64_t element) {
    return tensor->offset + element * dtype_bytes(tensor->type) - tensor->first_byte;
}

// Fills a part of a persistent tensor, if this rank keeps it.
static bool fill(Storage *s, Stream stream, const PersistentTensor *tensor, int64_t first, int64_t count,
                 Source source, Error *error) {
    if (tensor->offset == NO_OFFSET)
        return true;
    int64_t offset = element_offset(tensor, first);
    if (tensor->home == HOME_DEVICE)
        return transfer_upload(&s->transfer, stream, source, (Array){s->arena + offset, tensor->type, count},
                               error);
    return s->device->api->synchronize(s->device, error) &&
           spill_from_host(&s->spill, offset, tensor->type, count, source, error);
}

typedef struct {
    Storage *storage;
    int handle;
    bool is_streamed; // so that its time counts in reading_seconds
} WeightSource;

static bool read_weight(const void *context, int64_t first, Array to, Error *error) {
    const WeightSource *source = context;
    Storage *s = source->storage;
    double began = clock_seconds();
    bool ok = weights_read(s->store, source->handle, first, to.count, to.data, to.type,
                           s->device->info.threads, error);
    if (source->is_streamed)
        s->reading_seconds += clock_seconds() - began;
    return ok;
}

void storage_read_ahead(const Storage *s, int handle) {
    const Weight *weight = &s->store->weights[handle];
    for (int i = 0; i < weight->part_count; i++) {
        const TensorInfo *source = weight->parts[i].source;
        for (int64_t done = 0; source && done < source->bytes; done += ADVICE_BYTES)
            (void)posix_fadvise(source->fd, source->offset + done, ADVICE_BYTES, POSIX_FADV_WILLNEED);
    }
}

bool storage_fetch_weight(Storage *s, int handle, void *to, Error *error) {
    const Weight *w = &s->store->weights[handle];
    if (s->pinned.copies[handle])
        return s->device->api->upload(s->device, STREAM_COPY, to, s->pinned.copies[handle],
                                      s->plan->persistent.items[handle].bytes, error);
    return transfer_upload(&s->transfer, STREAM_COPY, (Source){read_weight, &(WeightSource){s, handle, true}},
                           (Array){to, w->type, weight_elements(w)}, error);
}

// A trained weight is the initial value of both the working copy and the master.
static bool load_weight(Storage *s, int handle, Error *error) {
    const Weight *w = &s->store->weights[handle];
    Source source = {read_weight, &(WeightSource){s, handle, false}};
    const PersistentTensor *frozen = &s->plan->persistent.items[handle];
    if (frozen->home == HOME_FILES && frozen->copy_kind == COPY_PINNED) {
        storage_read_ahead(s, handle); // pinning is about as slow as a disk, so the two overlap
        Array copy = {pinned_weights_add(&s->pinned, handle, frozen->bytes), w->type, weight_elements(w)};
        return !copy.data || source.read(source.context, 0, copy, error);
    }
    if (!w->is_trained)
        return fill(s, STREAM_COPY, frozen, 0, weight_elements(w), source, error);
    const Parameters *p = s->store->parameters;
    for (StateKind state = STATE_WORKING; state <= STATE_MASTER; state++) {
        StateRange range = {state, p->types[state], w->first_element, w->rows * w->cols};
        if (p->used[state] &&
            !fill(s, STREAM_COPY, storage_tensor(s, range), range.first, range.count, source, error))
            return false;
    }
    return true;
}

bool storage_load(Storage *s, Error *error) {
    int count = s->store->count;
    Progress progress = progress_start("loading", "tensors", 0, count);
    bool ok = s->device->api->synchronize(s->device, error);
    for (int w = 0; ok && w < count; w++) {
        ok = tool_stop_requested()
                 ? fail_try_again(error, "stopped by a signal while loading the model; run again")
                 : load_weight(s, w, error);
        // A small model needs no progress bar.
        if (s->plan->arena_bytes + s->plan->host.pinned_bytes > GIB)
            progress_update(&progress, w + 1, NULL);
    }
    progress_finish(&progress);
    return ok && s->device->api->synchronize(s->device, error);
}

bool storage_write_state(Storage *s, StateRange range, const void *data, DType type, Error *error) {
    return fill(s, STREAM_COMPUTE, storage_tensor(s, range), range.first, range.count,
                array_source(&(Array){(void *)data, type, range.count}), error);
}

bool storage_read_state(Storage *s, StateRange range, void *data, DType type, Error *error) {
    const PersistentTensor *tensor = storage_tensor(s, range);
    assert(tensor->offset != NO_OFFSET);
    int64_t offset = element_offset(tensor, range.first);
    if (tensor->home == HOME_DEVICE)
        return transfer_download(&s->transfer, STREAM_COMPUTE,
                                 (Array){s->arena + offset, range.type, range.count}, data, type, error);
    return s->device->api->synchronize(s->device, error) &&
           spill_to_host(&s->spill, offset, range.type, (Array){data, type, range.count}, error);
}

#include "engine/run/transfer.h"

#include "base/log.h"
#include "base/memory.h"

enum { COPY_ALIGNMENT = 256, DOWNLOAD_EVENT = RING_SLOTS };

static bool read_array(const void *context, int64_t first, Array to, Error *error) {
    (void)error;
    const Array *from = context;
    dtype_convert(to.data, to.type, (char *)from->data + first * dtype_bytes(from->type), from->type,
                  to.count);
    return true;
}

Source array_source(const Array *array) {
    return (Source){read_array, array};
}

bool host_memory_open(Device *device, int64_t bytes, HostMemory *memory, Error *error) {
    memory->is_pinned = device->api->allocate_pinned(device, bytes, (void **)&memory->data, error);
    if (memory->is_pinned || error->status != STATUS_TRY_AGAIN)
        return memory->is_pinned;
    memory->data = malloc((size_t)bytes);
    if (memory->data)
        log_warning("the system would not pin %s of host memory, so copies to the GPU are slower; %s",
                    format_bytes(bytes).text,
                    device->info.desktop == DESKTOP_WSL2
                        ? "WSL2 allows little, and a smaller --base-model-precision needs fewer copies"
                        : "raise the limit of this container or job");
    return memory->data != NULL;
}

void host_memory_close(Device *device, HostMemory *memory) {
    if (memory->is_pinned)
        device->api->release_pinned(device, memory->data);
    else
        free(memory->data);
}

// Slots shrink with the arena, so that a small model pins little memory.
static int64_t slot_bytes(const DeviceInfo *device, int64_t arena_bytes) {
    return device->kind == DEVICE_CUDA ? min_i64(32 * MIB, round_up(arena_bytes / 16 + 1, 64 * KIB)) : 0;
}

int64_t transfer_host_bytes(const DeviceInfo *device, int64_t arena_bytes) {
    return slot_bytes(device, arena_bytes) * RING_SLOTS * STREAM_COUNT;
}

bool transfer_open(Transfer *t, int64_t arena_bytes, Error *error) {
    Device *device = t->device;
    t->slot_bytes = slot_bytes(&device->info, arena_bytes);
    for (Stream stream = 0; stream < STREAM_COUNT; stream++)
        for (int i = 0; i <= RING_SLOTS; i++)
            if (!device->api->event_create(device, &t->rings[stream].events[i], error))
                return false;
    return !t->slot_bytes ||
           host_memory_open(device, transfer_host_bytes(&device->info, arena_bytes), &t->memory, error);
}

void transfer_close(Transfer *t) {
    host_memory_close(t->device, &t->memory);
    for (Stream stream = 0; stream < STREAM_COUNT; stream++) {
        for (int i = 0; i <= RING_SLOTS; i++)
            t->device->api->event_destroy(t->device, t->rings[stream].events[i]);
        free(t->rings[stream].downloads);
    }
}

static bool record(Transfer *t, Stream stream, int event, Error *error) {
    return t->device->api->event_record(t->device, t->rings[stream].events[event], stream, error);
}

static bool wait_for(Transfer *t, Stream stream, int event, Error *error) {
    return t->device->api->host_wait(t->device, t->rings[stream].events[event], error);
}

bool transfer_finish(Transfer *t, Stream stream, Error *error) {
    Ring *ring = &t->rings[stream];
    int count = ring->download_count;
    ring->download_count = 0;
    if (count && !wait_for(t, stream, DOWNLOAD_EVENT, error))
        return false;
    for (const Download *d = ring->downloads; d != ring->downloads + count; d++)
        dtype_convert(d->to, d->to_type, d->staged.data, d->staged.type, d->staged.count);
    ring->last_done = max_i64(ring->last_done, ring->last_download);
    return true;
}

// Points `chunk` at free space in the current slot, or else in the next one, after waiting for that slot's
// last copy.
static bool stage(Transfer *t, Stream stream, Array *chunk, Error *error) {
    Ring *ring = &t->rings[stream];
    if (ring->used_bytes + array_bytes(*chunk) > t->slot_bytes) {
        ring->slot = (ring->slot + 1) % RING_SLOTS;
        ring->used_bytes = 0;
        if (ring->last_in_slot[ring->slot] > ring->last_done &&
            (!transfer_finish(t, stream, error) || !wait_for(t, stream, ring->slot, error)))
            return false;
    }
    chunk->data =
        t->memory.data + ((int64_t)stream * RING_SLOTS + ring->slot) * t->slot_bytes + ring->used_bytes;
    ring->used_bytes += round_up(array_bytes(*chunk), COPY_ALIGNMENT);
    ring->last_in_slot[ring->slot] = ++ring->last_queued;
    return true;
}

// A CPU copies without the stream, so it first waits for any collective that is still running there.
static bool drain(Transfer *t, Stream stream, Error *error) {
    return record(t, stream, 0, error) && wait_for(t, stream, 0, error);
}

bool transfer_upload(Transfer *t, Stream stream, Source source, Array to, Error *error) {
    if (!t->slot_bytes)
        return drain(t, stream, error) && source.read(source.context, 0, to, error);
    for (int64_t first = 0; first < to.count;) {
        Array chunk = array_chunk(to, first, t->slot_bytes), staged = chunk;
        if (!stage(t, stream, &staged, error) || !source.read(source.context, first, staged, error) ||
            !t->device->api->upload(t->device, stream, chunk.data, staged.data, array_bytes(chunk), error) ||
            !record(t, stream, t->rings[stream].slot, error))
            return false;
        first += chunk.count;
    }
    return true;
}

bool transfer_queue_download(Transfer *t, Stream stream, Array from, void *to, DType type, Error *error) {
    if (!t->slot_bytes) {
        bool ok = drain(t, stream, error);
        dtype_convert(to, type, from.data, from.type, from.count);
        return ok;
    }
    Ring *ring = &t->rings[stream];
    for (int64_t first = 0; first < from.count;) {
        Array chunk = array_chunk(from, first, t->slot_bytes), staged = chunk;
        if (!stage(t, stream, &staged, error) ||
            !t->device->api->download(t->device, stream, staged.data, chunk.data, array_bytes(chunk),
                                      error) ||
            !record(t, stream, ring->slot, error) || !record(t, stream, DOWNLOAD_EVENT, error))
            return false;
        ring->last_download = ring->last_queued;
        APPEND(ring->downloads, ring->download_count,
               (Download){staged, (char *)to + first * dtype_bytes(type), type});
        first += chunk.count;
    }
    return true;
}

bool transfer_download(Transfer *t, Stream stream, Array from, void *to, DType type, Error *error) {
    return transfer_queue_download(t, stream, from, to, type, error) && transfer_finish(t, stream, error);
}

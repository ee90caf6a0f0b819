#include "engine/run/transfer.h"

#include "base/log.h"
#include "base/memory.h"

enum { RING_SLOTS = 4, COPY_ALIGNMENT = 256 };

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
    *memory = (HostMemory){0};
}

// A queued download. Its data lands in a slot, and transfer_finish converts it from there.
typedef struct {
    void *to;
    const void *from;
    DType to_type, from_type;
    int64_t count;
} Download;

// Copies are numbered, so that the host waits only for those that it does not know to be done.
typedef struct {
    DeviceEvent *copied[RING_SLOTS], *downloaded;
    int64_t last_copy[RING_SLOTS], last_download, copies, known_done;
    int slot;
    int64_t used_bytes; // of the current slot
    Download *downloads;
    int download_count;
} Ring;

struct Transfer {
    Device *device;
    HostMemory memory; // none on a CPU
    int64_t slot_bytes;
    Ring rings[STREAM_COUNT];
};

static int64_t slot_bytes(const DeviceInfo *device, int64_t arena_bytes) {
    return device->kind == DEVICE_CUDA ? min_i64(32 * MIB, round_up(arena_bytes / 16 + 1, 64 * KIB)) : 0;
}

int64_t transfer_host_bytes(const DeviceInfo *device, int64_t arena_bytes) {
    return slot_bytes(device, arena_bytes) * RING_SLOTS * STREAM_COUNT;
}

bool transfer_open(Device *device, int64_t arena_bytes, Transfer **transfer, Error *error) {
    Transfer *t = *transfer = NEW(Transfer, 1);
    t->device = device;
    t->slot_bytes = slot_bytes(&device->info, arena_bytes);
    for (Ring *ring = t->rings; ring < t->rings + STREAM_COUNT; ring++)
        for (int i = 0; i <= RING_SLOTS; i++)
            if (!device->api->event_create(device, i < RING_SLOTS ? &ring->copied[i] : &ring->downloaded,
                                           error))
                return false;
    return !t->slot_bytes ||
           host_memory_open(device, transfer_host_bytes(&device->info, arena_bytes), &t->memory, error);
}

void transfer_close(Transfer *t) {
    if (!t)
        return;
    host_memory_close(t->device, &t->memory);
    for (Ring *ring = t->rings; ring < t->rings + STREAM_COUNT; ring++) {
        for (int i = 0; i < RING_SLOTS; i++)
            t->device->api->event_destroy(t->device, ring->copied[i]);
        t->device->api->event_destroy(t->device, ring->downloaded);
        free(ring->downloads);
    }
    free(t);
}

bool transfer_finish(Transfer *t, Stream stream, Error *error) {
    Ring *ring = &t->rings[stream];
    int count = ring->download_count;
    ring->download_count = 0;
    if (count && !t->device->api->host_wait(t->device, ring->downloaded, error))
        return false;
    for (const Download *d = ring->downloads; d != ring->downloads + count; d++)
        dtype_convert(d->to, d->to_type, d->from, d->from_type, d->count);
    ring->known_done = max_i64(ring->known_done, ring->last_download);
    return true;
}

// Reserves space in the current slot, or else in the next one, after waiting for that slot's last copy.
static bool reserve(Transfer *t, Stream stream, int64_t bytes, char **staging, Error *error) {
    Ring *ring = &t->rings[stream];
    if (ring->used_bytes + bytes > t->slot_bytes) {
        ring->slot = (ring->slot + 1) % RING_SLOTS;
        ring->used_bytes = 0;
        if (ring->last_copy[ring->slot] > ring->known_done &&
            (!transfer_finish(t, stream, error) ||
             !t->device->api->host_wait(t->device, ring->copied[ring->slot], error)))
            return false;
    }
    *staging =
        t->memory.data + ((int64_t)stream * RING_SLOTS + ring->slot) * t->slot_bytes + ring->used_bytes;
    ring->used_bytes += round_up(bytes, COPY_ALIGNMENT);
    ring->last_copy[ring->slot] = ++ring->copies;
    return true;
}

static bool record_slot_event(Transfer *t, Stream stream, Error *error) {
    return t->device->api->event_record(t->device, t->rings[stream].copied[t->rings[stream].slot], stream,
                                        error);
}

// A CPU copies without the stream, so it first waits for any collective that is still running there.
static bool drain(Transfer *t, Stream stream, Error *error) {
    return record_slot_event(t, stream, error) &&
           t->device->api->host_wait(t->device, t->rings[stream].copied[0], error);
}

bool transfer_upload(Transfer *t, Stream stream, void *to, DType type, int64_t count, TransferSource source,
                     const void *context, Error *error) {
    if (!t->slot_bytes)
        return drain(t, stream, error) && source(context, 0, count, to, error);
    int64_t size = dtype_bytes(type), capacity = t->slot_bytes / size;
    for (int64_t first = 0; first < count; first += capacity) {
        int64_t part = min_i64(capacity, count - first);
        char *staging;
        if (!reserve(t, stream, part * size, &staging, error) ||
            !source(context, first, part, staging, error) ||
            !t->device->api->upload(t->device, stream, (char *)to + first * size, staging, part * size,
                                    error) ||
            !record_slot_event(t, stream, error))
            return false;
    }
    return true;
}

bool transfer_download(Transfer *t, Stream stream, void *to, DType to_type, const void *from, DType from_type,
                       int64_t count, Error *error) {
    if (!t->slot_bytes) {
        bool ok = drain(t, stream, error);
        dtype_convert(to, to_type, from, from_type, count);
        return ok;
    }
    const DeviceApi *api = t->device->api;
    Ring *ring = &t->rings[stream];
    int64_t size = dtype_bytes(from_type), capacity = t->slot_bytes / size;
    for (int64_t first = 0; first < count; first += capacity) {
        int64_t part = min_i64(capacity, count - first);
        char *staging;
        if (!reserve(t, stream, part * size, &staging, error) ||
            !api->download(t->device, stream, staging, (const char *)from + first * size, part * size,
                           error) ||
            !record_slot_event(t, stream, error) ||
            !api->event_record(t->device, ring->downloaded, stream, error))
            return false;
        ring->last_download = ring->copies;
        APPEND(ring->downloads, ring->download_count,
               (Download){(char *)to + first * dtype_bytes(to_type), staging, to_type, from_type, part});
    }
    return true;
}

#include "engine/transfer.h"

#include "base/memory.h"

enum { RING_SLOTS = 4 };

struct Transfer {
    Device *device;
    char *ring; // NULL on a CPU
    int64_t slot_bytes;
    DeviceEvent *copied[RING_SLOTS];
    int next;
};

int64_t transfer_host_bytes(const DeviceInfo *device, int64_t arena_bytes) {
    if (device->kind != DEVICE_CUDA)
        return 0;
    return RING_SLOTS * min_i64(32 * MIB, round_up(arena_bytes / 16 + 1, 4 * KIB));
}

bool transfer_open(Device *device, int64_t arena_bytes, Transfer **transfer, Error *error) {
    Transfer *t = *transfer = NEW(Transfer, 1);
    t->device = device;
    t->slot_bytes = transfer_host_bytes(&device->info, arena_bytes) / RING_SLOTS;
    if (!t->slot_bytes)
        return true;
    for (int i = 0; i < RING_SLOTS; i++)
        if (!device->api->event_create(device, &t->copied[i], error))
            return false;
    return device->api->allocate_pinned(device, RING_SLOTS * t->slot_bytes, (void **)&t->ring, error);
}

void transfer_close(Transfer *t) {
    if (!t)
        return;
    t->device->api->release_pinned(t->device, t->ring);
    for (int i = 0; i < RING_SLOTS && t->copied[i]; i++)
        t->device->api->event_destroy(t->device, t->copied[i]);
    free(t);
}

// The next slot, once its last copy is done.
static bool take_slot(Transfer *t, char **slot, DeviceEvent **copied, Error *error) {
    *slot = t->ring + t->next * t->slot_bytes;
    *copied = t->copied[t->next];
    t->next = (t->next + 1) % RING_SLOTS;
    return t->device->api->host_wait(t->device, *copied, error);
}

bool transfer_upload(Transfer *t, Stream stream, void *to, DType type, int64_t count, TransferSource source,
                     const void *context, Error *error) {
    if (!t->ring)
        return source(context, 0, count, to, error);
    const DeviceApi *api = t->device->api;
    int64_t size = dtype_bytes(type), capacity = t->slot_bytes / size;
    for (int64_t first = 0; first < count; first += capacity) {
        int64_t part = min_i64(capacity, count - first);
        char *slot;
        DeviceEvent *copied;
        if (!take_slot(t, &slot, &copied, error) || !source(context, first, part, slot, error) ||
            !api->upload(t->device, stream, (char *)to + first * size, slot, part * size, error) ||
            !api->event_record(t->device, copied, stream, error))
            return false;
    }
    return true;
}

bool transfer_download(Transfer *t, void *to, DType to_type, const void *from, DType from_type, int64_t count,
                       Error *error) {
    if (!t->ring) {
        dtype_convert(to, to_type, from, from_type, count);
        return true;
    }
    const DeviceApi *api = t->device->api;
    int64_t size = dtype_bytes(from_type), capacity = t->slot_bytes / size;
    for (int64_t first = 0; first < count; first += capacity) {
        int64_t part = min_i64(capacity, count - first);
        char *slot;
        DeviceEvent *copied;
        if (!take_slot(t, &slot, &copied, error) ||
            !api->download(t->device, STREAM_COMPUTE, slot, (const char *)from + first * size, part * size,
                           error) ||
            !api->event_record(t->device, copied, STREAM_COMPUTE, error) ||
            !api->host_wait(t->device, copied, error))
            return false;
        dtype_convert((char *)to + first * dtype_bytes(to_type), to_type, slot, from_type, part);
    }
    return true;
}

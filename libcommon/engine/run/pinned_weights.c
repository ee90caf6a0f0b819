#include "engine/run/pinned_weights.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"

PinnedWeights pinned_weights_create(Device *device, int count, int64_t floor_bytes) {
    return (PinnedWeights){device, floor_bytes, NEW(void *, count), .count = count};
}

void pinned_weights_release(PinnedWeights *p) {
    for (int i = 0; i < p->count; i++)
        p->device->api->release_pinned(p->device, p->copies[i]);
    free(p->copies);
}

void *pinned_weights_add(PinnedWeights *p, int handle, int64_t bytes) {
    if (p->copies[handle] || p->has_stopped)
        return p->copies[handle];
    // Runs that start together each plan with all that is free, and pinned memory cannot be swapped out.
    bool has_room = system_available_bytes() - bytes >= p->floor_bytes;
    Error ignored; // if the GPU itself has failed, the next call reports it
    p->has_stopped =
        !has_room || !p->device->api->allocate_pinned(p->device, bytes, &p->copies[handle], &ignored);
    if (p->has_stopped)
        log_warning("%s after %s of weights were pinned, so the rest stream from the model's files, more "
                    "slowly than planned; a lower --host-memory plans for that",
                    has_room ? "the system would not pin more" : "other processes took the host's memory",
                    format_bytes(p->bytes).text);
    else
        p->bytes += bytes;
    return p->copies[handle];
}

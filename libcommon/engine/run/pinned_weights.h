// Pinned copies of streamed weights, which the device fetches without the host's threads. Each is an
// allocation of its own and none is needed: once the system refuses one, or runs short of memory, the
// remaining weights stream from their files.
#pragma once

#include "kernels/device.h"

typedef struct {
    Device *device;
    int64_t floor_bytes; // the host's available memory is not taken below this
    void **copies;       // by handle; NULL for a weight that has none
    int count;
    int64_t bytes;
    bool has_stopped;
} PinnedWeights;

PinnedWeights pinned_weights_create(Device *device, int count, int64_t floor_bytes);
void pinned_weights_release(PinnedWeights *pinned); // while the device is idle; accepts a zeroed one

// Allocates the weight's copy, unless it has one. Returns it, or NULL with a warning the first time.
void *pinned_weights_add(PinnedWeights *pinned, int handle, int64_t bytes);

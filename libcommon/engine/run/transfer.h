// Moves data between the host and a device. On a GPU each stream has a small ring of pinned slots, each with
// an event, so that the host fills one while another is being copied. On a CPU data goes straight there.
#pragma once

#include "base/memory.h"
#include "kernels/device.h"

// Contiguous elements, in host or device memory.
typedef struct {
    void *data;
    DType type;
    int64_t count;
} Array;

static inline int64_t array_bytes(Array array) {
    return array.count * dtype_bytes(array.type);
}

// The elements from `first` on, or as many of them as fit in `max_bytes`.
static inline Array array_chunk(Array array, int64_t first, int64_t max_bytes) {
    int64_t size = dtype_bytes(array.type);
    return (Array){(char *)array.data + first * size, array.type,
                   min_i64(max_bytes / size, array.count - first)};
}

// Where an upload's values come from. `read` fills `to`, on the host, with the elements from `first` on.
typedef struct {
    bool (*read)(const void *context, int64_t first, Array to, Error *error);
    const void *context;
} Source;

// A source that converts an array on the host.
Source array_source(const Array *array);

// Host memory for copies. It is pinned, unless the system refuses that; copies are then slower, and a warning
// says so.
typedef struct {
    char *data;
    bool is_pinned;
} HostMemory;

bool host_memory_open(Device *device, int64_t bytes, HostMemory *memory, Error *error);
void host_memory_close(Device *device, HostMemory *memory); // accepts a zeroed one

enum { RING_SLOTS = 4 };

// A queued download. Its data lands in a slot, and transfer_finish converts it from there.
typedef struct {
    Array staged;
    void *to;
    DType to_type;
} Download;

// One stream's staging slots. Copies are numbered as they are queued, so that the host can reuse a slot
// without waiting if its last copy is known to be done.
typedef struct {
    DeviceEvent *events[RING_SLOTS + 1]; // one after each slot's last copy, and one after the last download
    int64_t last_queued;                 // the newest copy's number
    int64_t last_done;                   // copies up to this one are known to be done
    int64_t last_download;               // the newest download's number
    int64_t last_in_slot[RING_SLOTS];    // the number of the newest copy through each slot
    int slot;                            // the one being filled
    int64_t used_bytes;                  // of that slot
    Download *downloads;
    int download_count;
} Ring;

typedef struct {
    Device *device;
    HostMemory memory;  // of all the slots
    int64_t slot_bytes; // 0 on a CPU
    Ring rings[STREAM_COUNT];
} Transfer;

// The host memory that the rings take, for an arena of this size.
int64_t transfer_host_bytes(const DeviceInfo *device, int64_t arena_bytes);

// Set `device` first, and zero the rest. Close it even after a failure, while the device is idle.
bool transfer_open(Transfer *transfer, int64_t arena_bytes, Error *error);
void transfer_close(Transfer *transfer);

// Queues a copy to the device. The source has been read when this returns.
bool transfer_upload(Transfer *transfer, Stream stream, Source source, Array to, Error *error);

// Queues a converting copy to the host. `to` is filled by the time that transfer_finish returns.
bool transfer_queue_download(Transfer *transfer, Stream stream, Array from, void *to, DType type,
                             Error *error);
// Waits for the stream's downloads, and not for what was queued after them.
bool transfer_finish(Transfer *transfer, Stream stream, Error *error);
// transfer_queue_download, then transfer_finish.
bool transfer_download(Transfer *transfer, Stream stream, Array from, void *to, DType type, Error *error);

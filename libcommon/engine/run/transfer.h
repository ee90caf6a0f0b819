// Moves data between the host and a device. On a GPU each stream has a small ring of pinned slots, each with
// an event, so that the host fills one while another is being copied. On a CPU data goes straight there.
#pragma once

#include "kernels/device.h"

// Host memory for copies. It is pinned, unless the system refuses that; copies are then slower, and a warning
// says so.
typedef struct {
    char *data;
    bool is_pinned;
} HostMemory;

bool host_memory_open(Device *device, int64_t bytes, HostMemory *memory, Error *error);
void host_memory_close(Device *device, HostMemory *memory); // accepts a zeroed one

typedef struct Transfer Transfer;

// Writes elements [first, first + count) of what is being sent to `to`.
typedef bool (*TransferSource)(const void *context, int64_t first, int64_t count, void *to, Error *error);

// The host memory that the rings take, for an arena of this size.
int64_t transfer_host_bytes(const DeviceInfo *device, int64_t arena_bytes);

// Close it even after a failure.
bool transfer_open(Device *device, int64_t arena_bytes, Transfer **transfer, Error *error);
void transfer_close(Transfer *transfer); // accepts NULL; the device must be idle

// Queues `count` elements of `type`. The source has been read when this returns.
bool transfer_upload(Transfer *transfer, Stream stream, void *to, DType type, int64_t count,
                     TransferSource source, const void *context, Error *error);

// Queues a converting copy to the host. `to` is filled by the time that transfer_finish returns.
bool transfer_download(Transfer *transfer, Stream stream, void *to, DType to_type, const void *from,
                       DType from_type, int64_t count, Error *error);
// Waits for the stream's downloads, and not for what was queued after them.
bool transfer_finish(Transfer *transfer, Stream stream, Error *error);

// Moves data between the host and a device. On a GPU it passes through a small ring of pinned slots, each
// with an event, so that the host fills one while another is being copied. On a CPU it goes straight there.
#pragma once

#include "kernels/device.h"

typedef struct Transfer Transfer;

// Writes elements [first, first + count) of what is being sent to `to`.
typedef bool (*TransferSource)(const void *context, int64_t first, int64_t count, void *to, Error *error);

// The ring's size, for an arena of this size.
int64_t transfer_host_bytes(const DeviceInfo *device, int64_t arena_bytes);

bool transfer_open(Device *device, int64_t arena_bytes, Transfer **transfer, Error *error);
void transfer_close(Transfer *transfer); // accepts NULL; the device must be idle

// Queues `count` elements of `type`. The source has been read when this returns.
bool transfer_upload(Transfer *transfer, Stream stream, void *to, DType type, int64_t count,
                     TransferSource source, const void *context, Error *error);

// Waits for the compute stream's earlier work.
bool transfer_download(Transfer *transfer, void *to, DType to_type, const void *from, DType from_type,
                       int64_t count, Error *error);

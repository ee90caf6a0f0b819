// The spill area, which holds offloaded tensors: host memory if a GPU's host has room, or else an unlinked
// temporary file. It starts as zeros, and is allocated in full when it is opened.
#pragma once

#include "engine/run/transfer.h"

#define SPILL_PIECE_BYTES ((int64_t)2 << 20) // the host buffer for a file's reads and writes

typedef struct {
    Device *device;
    Transfer *transfer;
    HostMemory memory; // unless it is a file, which has the rest
    char *path;        // for messages; the file is unlinked
    int fd;
    char *piece;
} Spill;

// With a `folder`, it is a file there. Close it even after a failure.
bool spill_open(Spill *spill, Device *device, Transfer *transfer, int64_t bytes, const char *folder,
                Error *error);
void spill_close(Spill *spill); // accepts a zeroed one; the device must be idle

// Copies to and from device memory, in order on the copy stream.
bool spill_fetch(Spill *spill, void *to, int64_t offset, int64_t bytes, Error *error);
bool spill_store(Spill *spill, int64_t offset, const void *from, int64_t bytes, Error *error);

// Copies from and to the host, while the device is idle. The spill area holds `count` elements of `type` at
// `offset`.
bool spill_write(Spill *spill, int64_t offset, DType type, int64_t count, TransferSource source,
                 const void *context, Error *error);
bool spill_read(Spill *spill, int64_t offset, DType type, int64_t count, void *to, DType to_type,
                Error *error);

// The spill area, which holds offloaded tensors: host memory if a GPU's host has room, or else an unlinked
// temporary file. It is allocated in full when it is opened.
#pragma once

#include "engine/run/transfer.h"

#define SPILL_CHUNK_BYTES (2 * MIB) // the host buffer for a file's reads and writes

typedef struct {
    Transfer *transfer;
    HostMemory memory; // zeroed if it is a file

    // For a file.
    char *path; // only for messages, since the file is unlinked
    int fd;
    char *buffer;
} Spill;

// Set `transfer` first, and zero the rest. With a `folder`, it is a file there. Close it even if it failed or
// was never opened, while the device is idle.
bool spill_open(Spill *spill, int64_t bytes, const char *folder, Error *error);
void spill_close(Spill *spill);

// Zeroes a range that has not been written yet.
void spill_clear(Spill *spill, int64_t offset, int64_t bytes);

// Copies of uint8 arrays to and from the device, in order on the copy stream.
bool spill_to_device(Spill *spill, int64_t offset, Array to, Error *error);
bool spill_from_device(Spill *spill, int64_t offset, Array from, Error *error);

// Converting copies to and from the host, while the device is idle. The spill area holds elements of `type`
// at `offset`.
bool spill_to_host(Spill *spill, int64_t offset, DType type, Array to, Error *error);
bool spill_from_host(Spill *spill, int64_t offset, DType type, int64_t count, Source source, Error *error);

// Allocates the memory that a plan describes, which is the arena and the spill area. Loads the weights into
// it, and lets the host write and read states.
#pragma once

#include "engine/plan/plan.h"
#include "engine/run/spill.h"

enum { STORAGE_EXCHANGE_BYTES = 4 << 20 };

typedef struct {
    Device *device;
    const WeightStore *store;
    const Plan *plan;
    const char *spill_folder; // NULL for a spill area in host memory
    bool reads_disk;          // the streamed weights do not fit in the page cache
    char *arena;
    Transfer transfer;
    Spill spill;
    char *exchange;         // a device buffer outside the arena, through which shards travel to rank 0
    double reading_seconds; // that the host has spent reading streamed weights
} Storage;

// Set the fields up to reads_disk first, and zero the rest. It points into itself, so it must not move. Close
// it even after a failure.
bool storage_open(Storage *storage, Error *error);
void storage_close(Storage *storage); // waits for the device

// Queues the zeroing of a range of the arena, on the compute stream. `bytes` is a multiple of 4.
bool storage_zero(Storage *storage, int64_t offset, int64_t bytes, Error *error);
// Reads from the bound files every weight that is not streamed from them: trained, resident and spilled ones.
bool storage_load(Storage *storage, Error *error);

// Queues the copy of a frozen weight from its files to the device, on the copy stream.
bool storage_fetch_weight(Storage *storage, int handle, void *to, Error *error);

// Elements of a state that lie within one persistent tensor, on the device or offloaded.
typedef struct {
    StateKind state;
    DType type;
    int64_t first, count;
} StateRange;

const PersistentTensor *storage_tensor(const Storage *storage, StateRange range);
// Does nothing for a range that another rank keeps.
bool storage_write_state(Storage *storage, StateRange range, const void *data, DType type, Error *error);
// Only for a range that this rank keeps.
bool storage_read_state(Storage *storage, StateRange range, void *data, DType type, Error *error);

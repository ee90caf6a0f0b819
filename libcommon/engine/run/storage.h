// Allocates the memory that a plan describes, which is the arena, the spill area and the pinned weights.
// Loads the weights into it, and lets the host write and read states.
#pragma once

#include "engine/plan/plan.h"
#include "engine/run/pinned_weights.h"
#include "engine/run/spill.h"

enum { STORAGE_EXCHANGE_BYTES = 4 << 20 };

typedef struct {
    Device *device;
    const WeightStore *store;
    const Plan *plan;
    const char *spill_folder; // if the spill area is a file
    int64_t host_floor_bytes; // weights are pinned only while the host has this much memory available
    char *arena;
    Transfer transfer;
    Spill spill;
    PinnedWeights pinned;
    char *exchange;         // a device buffer outside the arena, through which shards travel to rank 0
    double reading_seconds; // that the host has spent reading streamed weights
} Storage;

// Set the fields up to host_floor_bytes first, and zero the rest. It points into itself, so it must not move.
// Close it even after a failure.
bool storage_open(Storage *storage, Error *error);
void storage_close(Storage *storage); // waits for the device

// Queues the zeroing of a range of the arena, on the compute stream. `bytes` is a multiple of 4.
bool storage_zero(Storage *storage, int64_t offset, int64_t bytes, Error *error);
// Sets every state to zero, once, before anything is loaded.
bool storage_clear_states(Storage *storage, Error *error);
// Reads from the bound files every weight that is not streamed from them: trained, resident, spilled and
// pinned ones.
bool storage_load(Storage *storage, Error *error);

// Asks the system to start reading a weight's files into the page cache.
void storage_read_ahead(const Storage *storage, int handle);
// Queues the copy of a frozen weight to the device, on the copy stream: from its pinned copy, or its files.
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

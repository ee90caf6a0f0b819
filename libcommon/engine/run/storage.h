// Allocates the memory that a plan describes, which is the arena and the spill area. Loads the weights into
// it, and lets the host write and read inputs, outputs and states.
#pragma once

#include "engine/plan/plan.h"
#include "engine/run/spill.h"

enum { STORAGE_EXCHANGE_BYTES = 4 << 20 };

typedef struct {
    const char *spill_folder; // NULL for a spill area in host memory
    bool reads_disk;          // the streamed weights do not fit in the page cache
} StorageOptions;

typedef struct {
    Device *device;
    const WeightStore *store;
    const Plan *plan;
    StorageOptions options;
    char *arena;
    Transfer *transfer;
    Spill spill;            // zeroed if nothing spills
    char *exchange;         // a device buffer through which shards travel to rank 0
    double reading_seconds; // that the host has spent reading streamed weights
} Storage;

// The device, store and plan outlive it. Close it even after a failure.
bool storage_open(Storage *storage, Device *device, const WeightStore *store, const Plan *plan,
                  StorageOptions options, Error *error);
void storage_close(Storage *storage); // waits for the device

// Queues the zeroing of a range of the arena, on the compute stream. `bytes` is a multiple of 4.
bool storage_zero(Storage *storage, int64_t offset, int64_t bytes, Error *error);
// Reads from the bound files every weight that is not streamed from them: trained, resident and spilled ones.
bool storage_load(Storage *storage, Error *error);

// Queues the copy of a frozen weight from its files to the device, on the copy stream.
bool storage_fetch_weight(Storage *storage, int handle, void *to, Error *error);
// Asks the system to start reading a weight that will be fetched soon.
void storage_read_ahead(const Storage *storage, int handle);

// Elements of the arena. Writes and reads convert the type, and run on the compute stream, in order with the
// programs.
typedef struct {
    int64_t offset;
    DType type;
    int64_t count;
} ArenaRange;

bool storage_write(Storage *storage, ArenaRange range, const void *data, DType type, Error *error);
// `data` is filled by the time that storage_finish_reads returns.
bool storage_queue_read(Storage *storage, ArenaRange range, void *data, DType type, Error *error);
bool storage_finish_reads(Storage *storage, Error *error);

// Elements of a state that lie within one persistent tensor, on the device or offloaded.
typedef struct {
    StateKind state;
    DType type;
    int64_t first, count;
} StateRange;

const PersistentTensor *storage_tensor(const Storage *storage, StateRange range);
// Does nothing for a range that another rank keeps.
bool storage_write_state(Storage *storage, StateRange range, const void *data, DType type, Error *error);
// These two are for a range that this rank keeps. The second queues its copy to `exchange`, on the copy
// stream.
bool storage_read_state(Storage *storage, StateRange range, void *data, DType type, Error *error);
bool storage_stage_state(Storage *storage, StateRange range, Error *error);

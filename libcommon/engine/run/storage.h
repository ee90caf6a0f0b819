// The memory that a plan describes, and what the holdings have in it: the arena and the spill.
#pragma once

#include "engine/plan/plan.h"
#include "engine/run/spill.h"

enum { STORAGE_EXCHANGE_BYTES = 4 << 20 };

typedef struct {
    const char *spill_folder; // NULL for a spill in host memory
    bool reads_disk;          // the streamed weights do not stay in the page cache
} StorageOptions;

typedef struct {
    Device *device;
    const WeightStore *store;
    const Plan *plan;
    StorageOptions options;
    char *arena;
    Transfer *transfer;
    Spill *spill;           // NULL if nothing spills
    char *exchange;         // on the device: a sharded state passes through it on its way to rank 0
    double reading_seconds; // that the host has spent on streamed weights' files
} Storage;

// The device, store and plan outlive it. Close it even after a failure.
bool storage_open(Storage *storage, Device *device, const WeightStore *store, const Plan *plan,
                  StorageOptions options, Error *error);
void storage_close(Storage *storage); // waits for the device

// Queues the zeroing of a range of the arena, on the compute stream. `bytes` is a multiple of 4.
bool storage_zero(Storage *storage, int64_t offset, int64_t bytes, Error *error);
bool storage_zero_states(Storage *storage, Error *error);
// Reads the trained weights, and the frozen ones that do not stay in their files, from their present sources.
bool storage_load(Storage *storage, Error *error);

// Queues a frozen weight from its files to the device, on the copy stream.
bool storage_fetch_weight(Storage *storage, int handle, void *to, Error *error);
// Asks the system to start reading one that will be fetched soon.
void storage_announce_weight(const Storage *storage, int handle);

// Elements of the scratch region. Both calls convert, and are ordered with the programs.
typedef struct {
    int64_t offset;
    DType type;
    int64_t count;
} ScratchRange;

bool storage_write(Storage *storage, ScratchRange range, const void *data, DType type, Error *error);
// `data` is filled by the time that storage_finish_reads returns.
bool storage_queue_read(Storage *storage, ScratchRange range, void *data, DType type, Error *error);
bool storage_finish_reads(Storage *storage, Error *error);

// Elements of one holding of a state, on the device or off it.
typedef struct {
    StateKind state;
    DType type;
    int64_t first, count;
} StateRange;

const Holding *storage_holding(const Storage *storage, StateRange range);
// Passes over a range that another rank keeps.
bool storage_write_state(Storage *storage, StateRange range, const void *data, DType type, Error *error);
// These two are for a range that this rank keeps. The second queues it for `exchange`, on the copy stream.
bool storage_read_state(Storage *storage, StateRange range, void *data, DType type, Error *error);
bool storage_offer_state(Storage *storage, StateRange range, Error *error);

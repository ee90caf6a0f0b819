// Gathers sharded states to rank 0, for checkpoints and results. Rank 0 asks for each chunk, so the other
// ranks need not know what it is saving.
#pragma once

#include "engine/run/storage.h"

// As storage_read_state, for rank 0 alone, whichever rank keeps the range.
bool shard_gather_read(Storage *storage, StateRange range, void *data, DType type, Error *error);
// The other ranks block here, and serve those reads. Rank 0 calls it after its last read, which releases
// them.
bool shard_gather_serve(Storage *storage, Error *error);

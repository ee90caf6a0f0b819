// Dynamic shared memory, and cp.async.
//
// A block's memory starts as NaN and ends at a guard page. A copy fills its target with NaN when it starts,
// and reads its source only at the wait that covers it, so a wait that is missing or too weak shows.
#pragma once

#include "tests/sim/device/grid.h"

// What a kernel may ask for on this card.
size_t sim_most_shared_bytes(void);
void sim_shared_start_block(size_t bytes);
void *sim_shared_memory(void);

void sim_start_copy(SimSite site, void *to, const void *from, bool present);
void sim_commit_copies(void);
void sim_await_copies(int pending_groups);

// Memory layout: gives every live range and every persistent tensor its offset.
#pragma once

#include "engine/plan/liveness.h"

// The most bytes that are live at once: a lower bound on place_ranges, and far faster to compute. No range
// ends after `last_time`.
int64_t ranges_peak_bytes(const LiveRange *ranges, int count, int last_time);
// Starts fetches earlier wherever that does not raise the peak. Activations fill the scratch region only
// around the turn from the forward to the backward pass, so elsewhere the bus can run far ahead for free.
void ranges_prefetch_early(LiveRange *ranges, int count, int last_time);
// Sets aligned offsets such that no two ranges overlap while both are live. Returns the bytes that they span.
int64_t place_ranges(LiveRange *ranges, int count);

// The size of the persistent tensors that have this home, on the rank that keeps most of them.
int64_t persistent_bytes(const PersistentList *list, Home home, int ranks);
// Sets the offsets of one rank's tensors, states first: in the arena from `first_offset`, and in the spill
// area from 0. Returns the bytes of only the frozen weights in the arena.
int64_t place_persistent(PersistentList *list, int rank, int64_t first_offset);

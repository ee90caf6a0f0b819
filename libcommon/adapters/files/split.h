// Turns an adapter's layer under a publisher's name into layers under diffusers' names.
#pragma once

#include "adapters/files/read.h"

// Whether its magnitudes are one row with a value for each input, as in OneTrainer's DoRA by default.
bool adapter_scales_inputs(const StoredLayer *stored);

// The parts of a fused layer share its A, unless its B is block-diagonal: then each has its own rows of A,
// and those that only fill a gap are left out. The layer's shapes have been checked. Their scale is not set,
// and the caller frees their modules.
bool adapter_split(const StoredLayer *stored, AdapterFileLayer parts[MAX_FUSED_PARTS], int *count,
                   Error *error);

// Turns a layer as an adapter file stores it, perhaps fused, into layers under diffusers' names.
#pragma once

#include "adapters/files/keys.h"

// Whether its magnitudes are one row with a value for each input, as in OneTrainer's DoRA by default.
bool adapter_scales_inputs(const StoredLayer *stored);

// Appends its parts to the file's layers. They share its A, unless its B is block-diagonal: then each has its
// own rows of A. Parts that are only zero padding are left out. The layer's shapes have been checked.
bool adapter_split(const StoredLayer *stored, AdapterFile *file, Error *error);

// The steps of adapters/files/read.c that differ for a LoKr.
#pragma once

#include "adapters/files/keys.h"

// Whether its factors are matrices that fit together. The family is settled.
bool stored_lokr_check_shapes(const StoredLayer *layer, Error *error);
// Appends it to the file's layers. The parts of a fused layer each get all of its factors.
bool stored_lokr_split(const StoredLayer *layer, AdapterFile *file, Error *error);

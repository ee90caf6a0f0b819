// Reads a weight's values from its files: joins its parts, converts the type, and reorders convolutions.
#pragma once

#include "engine/weights/weights.h"

// Elements [first, first + count) of a weight of FORM_VALUES, in its type. One that is not bound reads as
// random values, which depend on `handle`.
bool weight_read_values(const Weight *weight, int handle, int64_t first, int64_t count, void *to, int threads,
                        Error *error);

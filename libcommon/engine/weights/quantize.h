// What weights_read.c and weights_quantized.c ask of each other.
#pragma once

#include "engine/weights/weights.h"

// As weights_read, for a weight whose view is not VIEW_VALUES.
bool weights_read_quantized(const WeightStore *store, int handle, int64_t first, int64_t count, void *to,
                            int threads, Error *error);

// Elements of a weight of VIEW_VALUES, in its type and on the calling thread. `handle` seeds an unbound one.
bool weights_read_values(const Weight *weight, int handle, int64_t first, int64_t count, char *to,
                         Error *error);

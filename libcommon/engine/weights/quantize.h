// Quantizes a frozen matrix as it is read. It works through the file a chunk of rows at a time, so the matrix
// is never in memory whole. An element gets the same bits whatever range it is read in, and with any number
// of threads.
#pragma once

#include "engine/weights/weights.h"

// Elements [first, first + count) of any form but FORM_VALUES. Whichever `form` is wanted, `quantized` and
// `handle` are those of the matrix's FORM_QUANTIZED weight. For QUANT_ROTATED, the first read caches the
// column scales in `quantized`.
bool quantize_read(Weight *quantized, int handle, WeightForm form, int64_t first, int64_t count, void *to,
                   int threads, Error *error);

// The host memory that such a read takes while it runs.
int64_t quantize_host_bytes(const Weight *quantized, int threads);

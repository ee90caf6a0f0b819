// Quantizes a frozen matrix as it is read. It works through the file a chunk of rows at a time, so the matrix
// is never in memory whole. The result depends on neither the range that is asked for nor the number of
// threads.
#pragma once

#include "engine/weights/weights.h"

// Elements [first, first + count) of any form but FORM_VALUES. `quantized` is the matrix's FORM_QUANTIZED,
// and `handle` is that weight's. For QUANT_ROTATED, the first read caches the column scales in it.
bool quantize_read(Weight *quantized, int handle, WeightForm form, int64_t first, int64_t count, void *to,
                   int threads, Error *error);

// The host memory that such a read takes while it runs.
int64_t quantize_host_bytes(const Weight *quantized, int threads);

// A LoRA that is computed a layer at a time. Its layers wait in a temporary file beside the output, since the
// file's header and number type depend on them all.
//
//     LoraResult result;
//     bool ok = lora_result_open(&result, path, error) && lora_result_add(&result, ...) &&
//               lora_result_write(&result, &format, error);
//     lora_result_close(&result);
#pragma once

#include "adapters/arithmetic/low_rank.h"
#include "adapters/files/layouts.h"
#include "base/files.h"

// Layers that share one A: the parts of a fused layer, or else a single layer. B has their rows in this
// order.
typedef struct {
    const char *modules[MAX_FUSED_PARTS];
    int64_t outputs[MAX_FUSED_PARTS];
    int count;
} LayerStack;

typedef struct {
    int64_t offsets[2]; // of A and B, in the temporary file
} SpilledLayer;

typedef struct {
    AtomicFile spill; // never committed
    AdapterLayer *layers;
    SpilledLayer *spilled;
    Hash *a_hashes;
    int count;
    // Squared norms, summed over the layers: of the change that is kept, of the rest, and of what rounding
    // the factors to each type would add to that.
    double kept, lost, rounding[DTYPE_F16 + 1];
} LoraResult;

// `path` is the output's, whose folder exists. Close it even after a failure.
bool lora_result_open(LoraResult *result, const char *path, Error *error);
void lora_result_close(LoraResult *result); // accepts a zeroed one

// Factors of rank 0 add no layer.
bool lora_result_add(LoraResult *result, const LayerStack *stack, const LowRank *factors, Error *error);

int64_t lora_result_largest_rank(const LoraResult *result);
// Whether rounding to this type adds more than 0.25% to the error; for an exact result, anything at all.
bool lora_result_is_blurred_by(const LoraResult *result, DType type);
// `preferred`, or else the smallest type that does not blur it.
DType lora_result_type(const LoraResult *result, DType preferred);

// It has a layer. The file is replaced atomically.
bool lora_result_write(const LoraResult *result, const AdapterFormat *format, Error *error);

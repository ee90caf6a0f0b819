// The LoRA that is nearest to the difference between two transformers.
#pragma once

#include "adapters/arithmetic/result.h"

typedef struct {
    Device *cpu;
    const Family *family;
    const TensorFiles *base, *tuned; // under diffusers' names
    int64_t rank;
    double strength; // multiplies the difference
} Extraction;

// What a LoRA cannot hold. It starts zeroed.
typedef struct {
    NameList changed;    // tensors that differ, and are no linear layer's weight
    double squared_norm; // of their differences
} Leftover;

// Fails unless the two have the same blocks and sizes. Warns of tensors that only one of them has, and if
// they are rounded differently.
bool lora_extract_check(const Extraction *extraction, Error *error);

// Adds a layer to the result for each linear layer that differs. It holds one layer's difference in memory.
// Fails if a weight is not finite.
bool lora_extract(const Extraction *extraction, LoraResult *result, Leftover *leftover, Error *error);

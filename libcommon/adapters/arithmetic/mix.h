// One LoRA whose change is the sum of several adapters' changes, or is the nearest to that at a given rank.
#pragma once

#include "adapters/arithmetic/result.h"

typedef struct {
    AdapterFile file;
    double scale; // multiplies its whole change
} MixTerm;

typedef struct {
    Device *cpu;
    const MixTerm *terms; // for one family
    int count;
    int64_t rank;               // 0 for the exact sum
    const TensorFiles *weights; // the model's, which a DoRA needs, and which fit the files; or NULL
    // The family, if the result is for a layout with fused layers; else NULL. A fused layer whose parts share
    // A in every file then stays one matrix of that rank. Taken apart, it would be several times as large.
    const Family *fusing_family;
} Mix;

// Fails if the files disagree on a layer's size, or if the exact sum is asked for and its rank is too high.
bool lora_mix_check(const Mix *mix, Error *error);

// Adds each layer of the sum to the result. Fails if a value is not finite.
bool lora_mix(const Mix *mix, LoraResult *result, Error *error);

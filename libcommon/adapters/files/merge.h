// Adds one layer of an adapter to the weight that it adapts, a few rows at a time.
#pragma once

#include "adapters/files/read.h"

typedef struct {
    const LoraFileLayer *layer;
    double strength;
    float *parts[LORA_PARTS]; // for a DoRA that scales inputs, the last holds each magnitude over its
                              // column's length
} LoraMerge;

// `weights` are the model's, which fit the file. Close it even after a failure.
bool lora_merge_open(LoraMerge *merge, const LoraFile *file, const LoraFileLayer *layer,
                     const TensorFiles *weights, double strength, Error *error);
void lora_merge_close(LoraMerge *merge); // accepts a zeroed one

// `weight` holds rows `first` to `first + count - 1`. As in PEFT, the strength multiplies B A. For a DoRA
// that scales inputs it multiplies the whole change, as in ComfyUI.
void lora_merge_rows(const LoraMerge *merge, int64_t first, int64_t count, float *weight);

// Adds one layer of an adapter to the weight that it adapts, a few rows at a time.
#pragma once

#include "adapters/files/read.h"

typedef struct {
    const AdapterFileLayer *layer;
    double strength;
    AdapterValues values; // if the layer scales inputs, each magnitude is divided by its column's norm
} AdapterMerge;

// `weights` are the model's, which fit the file. Close it even after a failure.
bool adapter_merge_open(AdapterMerge *merge, const AdapterFile *file, const AdapterFileLayer *layer,
                        const TensorFiles *weights, double strength, Error *error);
void adapter_merge_close(AdapterMerge *merge); // accepts a zeroed one

// `weight` holds rows `first` to `first + count - 1`. As in PEFT, the strength multiplies B A. For a DoRA
// that scales inputs it multiplies the whole change, as in ComfyUI.
void adapter_merge_rows(const AdapterMerge *merge, int64_t first, int64_t count, float *weight);

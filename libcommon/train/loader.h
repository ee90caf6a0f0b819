// A thread that prepares micro-batches ahead of the device: it reads the cache, draws the noise, and lays
// out inputs and targets as the graphs take them.
#pragma once

#include "train/rank_split.h"

// Samples of one bucket and one step.
typedef struct {
    int64_t size;
    bool ends_step;
    Draw *draws;
    float *noisy, *target; // [image tokens * size, token width]
    // Likewise, or NULL without masks. The target is already multiplied by it, and the prediction is to be,
    // so that each squared error is weighted by its mask.
    float *mask_roots;
    TextBatch text;      // the sequences, in the loader's type
    void *positions;     // as the model's family makes them
    float *loss_weights; // [size]: they turn summed squared errors into the step's mean
} MicroBatch;

typedef struct Loader Loader;

int64_t loader_host_bytes(const Dataset *dataset, DType text_type);

// Prepares a rank's share of `steps` steps. The dataset outlives the loader, which must be stopped even
// if this fails.
bool loader_start(const Dataset *dataset, DType text_type, Share share, int64_t steps, Loader **loader,
                  Error *error);
void loader_stop(Loader *loader); // accepts NULL

// Waits for the next micro-batch, which lasts until the next call. From the first that could not be read
// it fails, and still sets `*batch`: the sizes and draws are right, and the values are not.
bool loader_next(Loader *loader, const MicroBatch **batch, Error *error);

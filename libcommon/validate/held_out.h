// The images that a run's validation loss is measured on.
#pragma once

#include "cache-format/samples.h"
#include "report/results_index.h"

typedef struct {
    SampleList list; // what the samples point into
    Sample *samples; // in an order that depends only on their content
    int64_t count;
    double guidance;     // as the run was trained with
    const char *why_not; // if there are none, though the run or the cache holds some out
} HeldOut;

// Those that the run held out and never trained on. For a run that held none out, those that the cache now
// holds out of the same dataset; and without a run, all that it holds out. The index, which may be NULL,
// remembers a run's, and no others replace them. A `limit` of 0 is none. Release it even after a failure.
bool held_out_find(HeldOut *held, Cache *cache, ResultsIndex *index, int64_t limit, Error *error);
void held_out_release(HeldOut *held); // accepts a zeroed one

// Whether that run may have trained on one of them.
bool held_out_is_known_to(const HeldOut *held, Cache *cache, const char *run);

// Changes whenever the loss of the same weights on this model could.
Hash held_out_basis(const HeldOut *held, const Cache *cache, Hash model);

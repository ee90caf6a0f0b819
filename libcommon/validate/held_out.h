// The images that a run's validation loss is measured on.
#pragma once

#include "cache-format/samples.h"
#include "report/results_index.h"

typedef struct {
    SampleList list; // what the samples point into
    Sample *samples; // in an order that depends only on their content
    int64_t count;
    double guidance;     // as the run was trained with
    const char *why_not; // the reason why there are none, if the run or the cache does hold some out
} HeldOut;

// Finds the images that the run held out and never trained on. For a run that held none out, it takes those
// that the cache now holds out of the same dataset; and without a run, all that the cache holds out. The
// index, which may be NULL, records a run's images, so that others never replace them. A `limit` of 0 means
// all. Release it even after a failure.
bool held_out_find(HeldOut *held, Cache *cache, ResultsIndex *index, int64_t limit, Error *error);
void held_out_release(HeldOut *held); // accepts a zeroed one

// Whether that run may have trained on one of them.
bool held_out_was_trained_by(const HeldOut *held, Cache *cache, const char *run);

// Orders samples by their references' contents.
int references_compare(const Sample *a, const Sample *b);

// The basis of the losses: a hash of the base model, the images, their references and the guidance.
Hash held_out_basis(const HeldOut *held, const Cache *cache, Hash model);

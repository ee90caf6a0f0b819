// The edit pairs that are drawn: samples with references, each from those and its caption.
#pragma once

#include "validate/held_out.h"
#include "validate/setup.h"

typedef struct {
    SampleList list;        // the run's, if the pairs were trained on
    const Sample **samples; // in an order that depends only on their content
    int64_t count;
    bool are_held_out;
    bool take_prompts; // every sample is a pair, so a prompt is an instruction, and edits the first pair's
                       // references
} Pairs;

// Takes pairs among the held-out images, or if there are none a few that the run trained on. `index` may be
// NULL. Fails if the model does not take their references, or those of the held-out images. `held` outlives
// the pairs. Release them even after a failure.
bool pairs_find(Pairs *pairs, const Setup *setup, const ResultsIndex *index, const HeldOut *held,
                Error *error);
void pairs_release(Pairs *pairs); // accepts zeroed ones

// Picture `index` of a pair, for the page: its references, and then its own.
static inline const Sample *pair_picture(const Sample *pair, int index) {
    return index < pair->reference_count ? &pair->references[index] : pair;
}

// That picture's path within a validation folder. The caller frees it.
char *pair_picture_name(const Sample *picture);

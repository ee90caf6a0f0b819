// The "normalizer" of a tokenizer.json, for the kinds that T5's files use: Sequence, Precompiled, NFKC, Strip
// and Replace.
#pragma once

#include "base/json.h"

typedef struct NormalizerStep NormalizerStep;

typedef struct {
    NormalizerStep *steps;
    int64_t count;
} Normalizer;

// `normalizer` starts zeroed, and is to be freed even after a failure.
bool normalizer_load(const JsonFile *file, Normalizer *normalizer, Error *error);
void normalizer_free(Normalizer *normalizer);

// Replaces the allocated string `*text`, which is valid UTF-8.
bool normalizer_apply(const Normalizer *normalizer, char **text, Error *error);

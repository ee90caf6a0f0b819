// A fingerprint samples each tensor, so two encoders can share one: a CLIP, say, and the same with one
// token's embedding trained. A hash of every byte tells them apart. In a cache, the fingerprint alone stands
// for the first content that was met under it, and any other content goes into the records' keys.
#pragma once

#include "cache-format/notes.h"
#include "model_files/source.h"

typedef struct {
    bool is_known; // false for weights that were too large to read
    bool is_other; // than the first under this fingerprint
    Hash hash;
} WeightContent;

// Reads the weights, unless the cache has a note of these files as they are now, or they are over
// `most_bytes`. `notes`, which may be NULL, gains what the cache should keep.
bool weight_content_find(Cache *cache, ModelSource *source, const char *component, int64_t most_bytes,
                         WeightContent *content, CacheNotes *notes, Error *error);

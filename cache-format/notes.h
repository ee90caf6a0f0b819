// Hashes that a cache keeps for good, each under another hash. model_files/provenance.h says what they
// are for.
#pragma once

#include "cache-format/cache.h"

typedef struct {
    Hash key, value;
} CacheNote;

typedef struct {
    CacheNote *items;
    int64_t count;
} CacheNotes;

bool cache_find_note(Cache *cache, Hash key, Hash *value, bool *found, Error *error);

// A key keeps its first value. This is not a change that touches a stamp.
bool cache_add_notes(Cache *cache, const CacheNotes *notes, Error *error);

// A table from hashes to numbers, such as places in an array. Unlike a JSON object it allocates nothing for
// an entry, which shows with 100,000 images. It starts zeroed.
#pragma once

#include "base/hash.h"

enum { INDEX_ABSENT = -1 };

typedef struct {
    struct IndexSlot *slots;
    int64_t count, capacity;
} Index;

Hash index_key(const char *text);

int64_t index_find(const Index *index, Hash key); // or INDEX_ABSENT
void index_set(Index *index, Hash key, int64_t value);

// Sets the key unless it has a value, and returns the value that it had, or INDEX_ABSENT.
int64_t index_add(Index *index, Hash key, int64_t value);

void index_free(Index *index);

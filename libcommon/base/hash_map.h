// A map from hashes to integers, such as indices into an array; with values ignored, a set. Unlike a JSON
// object it allocates nothing for each key, which matters with 100,000 of them. It starts zeroed.
#pragma once

#include "base/hash.h"

enum { HASH_MAP_ABSENT = -1 };

typedef struct {
    struct HashMapSlot *slots;
    int64_t count, capacity;
} HashMap;

int64_t hash_map_get(const HashMap *map, Hash key); // or HASH_MAP_ABSENT
void hash_map_set(HashMap *map, Hash key, int64_t value);

// Sets the key unless it has a value. Returns the value that it had, or HASH_MAP_ABSENT.
int64_t hash_map_add(HashMap *map, Hash key, int64_t value);

void hash_map_free(HashMap *map);
// Frees a local map when its block is left, as AUTO_FREE does a pointer.
#define AUTO_FREE_MAP __attribute__((cleanup(hash_map_free)))

static inline bool hash_map_has(const HashMap *map, Hash key) {
    return hash_map_get(map, key) != HASH_MAP_ABSENT;
}

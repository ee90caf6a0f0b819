#include "base/hash_map.h"

#include "base/memory.h"

enum { FIRST_CAPACITY = 16 };

typedef struct HashMapSlot {
    Hash key;
    int64_t value;
    bool used;
} Slot;

// The key's slot, or the free one that it would take. The capacity is a power of two.
static Slot *probe(const HashMap *map, Hash key) {
    uint64_t at, mask = (uint64_t)map->capacity - 1;
    memcpy(&at, key.bytes, sizeof at);
    while (map->slots[at & mask].used && !hash_equal(map->slots[at & mask].key, key))
        at++;
    return &map->slots[at & mask];
}

static void grow(HashMap *map) {
    HashMap old = *map;
    map->capacity = max_i64(FIRST_CAPACITY, 2 * old.capacity);
    map->slots = NEW(Slot, map->capacity);
    for (int64_t i = 0; i < old.capacity; i++)
        if (old.slots[i].used)
            *probe(map, old.slots[i].key) = old.slots[i];
    free(old.slots);
}

static Slot *take_slot(HashMap *map, Hash key) {
    if (5 * map->count >= 4 * map->capacity)
        grow(map);
    Slot *slot = probe(map, key);
    if (!slot->used) {
        *slot = (Slot){key, HASH_MAP_ABSENT, true};
        map->count++;
    }
    return slot;
}

int64_t hash_map_get(const HashMap *map, Hash key) {
    const Slot *slot = map->capacity ? probe(map, key) : NULL;
    return slot && slot->used ? slot->value : HASH_MAP_ABSENT;
}

void hash_map_set(HashMap *map, Hash key, int64_t value) {
    take_slot(map, key)->value = value;
}

int64_t hash_map_add(HashMap *map, Hash key, int64_t value) {
    Slot *slot = take_slot(map, key);
    int64_t before = slot->value;
    if (before == HASH_MAP_ABSENT)
        slot->value = value;
    return before;
}

void hash_map_free(HashMap *map) {
    free(map->slots);
    *map = (HashMap){0};
}

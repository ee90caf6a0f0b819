#include "dataset/index.h"

#include "base/memory.h"

#include <string.h>

enum { FIRST_CAPACITY = 16 };

typedef struct IndexSlot {
    Hash key;
    int64_t value;
    bool used;
} Slot;

Hash index_key(const char *text) {
    return hash_bytes(text, (int64_t)strlen(text));
}

// The key's slot, or the free one that it would take. The capacity is a power of two.
static Slot *probe(const Index *index, Hash key) {
    uint64_t at, mask = (uint64_t)index->capacity - 1;
    memcpy(&at, key.bytes, sizeof at);
    while (index->slots[at & mask].used && !hash_equal(index->slots[at & mask].key, key))
        at++;
    return &index->slots[at & mask];
}

static void grow(Index *index) {
    Index old = *index;
    index->capacity = max_i64(FIRST_CAPACITY, 2 * old.capacity);
    index->slots = NEW(Slot, index->capacity);
    for (int64_t i = 0; i < old.capacity; i++)
        if (old.slots[i].used)
            *probe(index, old.slots[i].key) = old.slots[i];
    free(old.slots);
}

static Slot *take_slot(Index *index, Hash key) {
    if (5 * index->count >= 4 * index->capacity)
        grow(index);
    Slot *slot = probe(index, key);
    if (!slot->used) {
        *slot = (Slot){key, INDEX_ABSENT, true};
        index->count++;
    }
    return slot;
}

int64_t index_find(const Index *index, Hash key) {
    const Slot *slot = index->capacity ? probe(index, key) : NULL;
    return slot && slot->used ? slot->value : INDEX_ABSENT;
}

void index_set(Index *index, Hash key, int64_t value) {
    take_slot(index, key)->value = value;
}

int64_t index_add(Index *index, Hash key, int64_t value) {
    Slot *slot = take_slot(index, key);
    int64_t before = slot->value;
    if (before == INDEX_ABSENT)
        slot->value = value;
    return before;
}

void index_free(Index *index) {
    free(index->slots);
    *index = (Index){0};
}

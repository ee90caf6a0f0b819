// Allocations that are freed together. It starts zeroed.
#pragma once

#include "base/memory.h"

typedef struct {
    void **items;
    int64_t count;
} OwnedMemory;

static inline void *own(OwnedMemory *owned, void *memory) {
    APPEND(owned->items, owned->count, memory);
    return memory;
}

static inline void owned_free(OwnedMemory *owned) {
    for (int64_t i = 0; i < owned->count; i++)
        free(owned->items[i]);
    free((void *)owned->items);
    *owned = (OwnedMemory){0};
}

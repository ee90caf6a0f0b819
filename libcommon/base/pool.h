// Allocations that are freed together. It starts zeroed.
#pragma once

#include "base/memory.h"

typedef struct {
    void **items;
    int64_t count;
} Pool;

// Takes over an allocation, and returns it.
static inline void *pool_keep(Pool *pool, void *memory) {
    APPEND(pool->items, pool->count, memory);
    return memory;
}

// A new string that the pool owns.
#define pool_copy(pool, text) ((char *)pool_keep(pool, string_copy(text)))
#define pool_format(pool, ...) ((char *)pool_keep(pool, string_format(__VA_ARGS__)))

static inline void pool_free(Pool *pool) {
    for (int64_t i = 0; i < pool->count; i++)
        free(pool->items[i]);
    free((void *)pool->items);
    *pool = (Pool){0};
}

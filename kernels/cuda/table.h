// A hash table that holds the engine chosen for each distinct library call.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { TABLE_KEY_WORDS = 24, TABLE_BUCKETS = 1024 };

typedef struct {
    int64_t words[TABLE_KEY_WORDS];
} TableKey;

// Zeroed, it is empty.
typedef struct {
    struct TableEntry *buckets[TABLE_BUCKETS];
} Table;

// The key's value, which starts as `value_bytes` of zeros and stays where it is.
void *table_value(Table *table, const TableKey *key, size_t value_bytes);
void table_clear(Table *table);

#include "kernels/cuda/table.h"

#include "base/memory.h"

#include <string.h>

typedef struct TableEntry {
    struct TableEntry *next;
    TableKey key;
    max_align_t value[];
} TableEntry;

void *table_value(Table *table, const TableKey *key, size_t value_bytes) {
    uint64_t hash = 0;
    for (int i = 0; i < TABLE_KEY_WORDS; i++)
        hash = (hash + (uint64_t)key->words[i]) * 0x9e3779b97f4a7c15;
    TableEntry **link = &table->buckets[(hash >> 32) % TABLE_BUCKETS];
    while (*link && memcmp(&(*link)->key, key, sizeof *key) != 0)
        link = &(*link)->next;
    if (!*link) {
        *link = memory_new(1, sizeof(TableEntry) + value_bytes);
        (*link)->key = *key;
    }
    return (*link)->value;
}

void table_clear(Table *table) {
    for (int i = 0; i < TABLE_BUCKETS; i++) {
        while (table->buckets[i]) {
            TableEntry *entry = table->buckets[i];
            table->buckets[i] = entry->next;
            free(entry);
        }
    }
}

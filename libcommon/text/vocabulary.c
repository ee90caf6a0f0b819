#include "text/vocabulary.h"

#include "base/memory.h"

#include <string.h>

struct VocabularyEntry {
    char *key;
    int32_t bytes, value;
};

void vocabulary_add(Vocabulary *vocabulary, Span key, int32_t value) {
    APPEND(vocabulary->entries, vocabulary->count,
           (VocabularyEntry){span_copy(key), (int32_t)key.bytes, value});
}

static int compare_key(const VocabularyEntry *entry, Span key) {
    int order = memcmp(entry->key, key.data, (size_t)min_i64(entry->bytes, key.bytes));
    return order ? order : (entry->bytes > key.bytes) - (entry->bytes < key.bytes);
}

static int compare_entries(const void *first, const void *second) {
    const VocabularyEntry *a = first;
    const VocabularyEntry *b = second;
    int order = compare_key(a, (Span){b->key, b->bytes});
    return order ? order : (a->value < b->value) - (a->value > b->value);
}

void vocabulary_sort(Vocabulary *vocabulary) {
    if (vocabulary->count)
        qsort(vocabulary->entries, (size_t)vocabulary->count, sizeof(VocabularyEntry), compare_entries);
}

void vocabulary_free(Vocabulary *vocabulary) {
    for (int64_t i = 0; i < vocabulary->count; i++)
        free(vocabulary->entries[i].key);
    free(vocabulary->entries);
}

// The first entry whose key starts with `prefix`, or NULL.
static const VocabularyEntry *first_with_prefix(const Vocabulary *vocabulary, Span prefix) {
    int64_t low = 0;
    int64_t high = vocabulary->count;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (compare_key(&vocabulary->entries[middle], prefix) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == vocabulary->count)
        return NULL;
    const VocabularyEntry *entry = &vocabulary->entries[low];
    return span_starts_with((Span){entry->key, entry->bytes}, prefix) ? entry : NULL;
}

int32_t vocabulary_find(const Vocabulary *vocabulary, Span key) {
    const VocabularyEntry *entry = first_with_prefix(vocabulary, key);
    return entry && entry->bytes == key.bytes ? entry->value : VOCABULARY_ABSENT;
}

bool vocabulary_next_prefix(const Vocabulary *vocabulary, Span text, int64_t *bytes, int32_t *value) {
    while (*bytes < text.bytes) {
        const VocabularyEntry *entry = first_with_prefix(vocabulary, (Span){text.data, ++*bytes});
        if (!entry)
            return false;
        if (entry->bytes == *bytes) {
            *value = entry->value;
            return true;
        }
    }
    return false;
}

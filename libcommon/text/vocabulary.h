// A sorted table from strings to numbers: add every entry, sort once, then look up. Start from {0}.
#pragma once

#include "text/span.h"

typedef struct VocabularyEntry VocabularyEntry;

typedef struct {
    VocabularyEntry *entries;
    int64_t count;
} Vocabulary;

enum { VOCABULARY_ABSENT = -1 };

// Copies the key. Of equal keys, the one with the largest value is found.
void vocabulary_add(Vocabulary *vocabulary, Span key, int32_t value);
void vocabulary_sort(Vocabulary *vocabulary);
void vocabulary_free(Vocabulary *vocabulary);

int32_t vocabulary_find(const Vocabulary *vocabulary, Span key);

// Finds the keys that `text` starts with, shortest first. `*bytes` is 0 before the first call, and holds the
// key's length after each.
bool vocabulary_next_prefix(const Vocabulary *vocabulary, Span text, int64_t *bytes, int32_t *value);

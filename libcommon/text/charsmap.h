// SentencePiece's precompiled normalisation table: a double-array trie over UTF-8, and its replacements.
#pragma once

#include "text/span.h"

typedef struct {
    uint8_t *blob; // the trie's size in bytes, the trie, then the replacements, each ended by a NUL
    int64_t unit_count;
    Span replacements;
} Charsmap;

// False if the text is not such a table. The caller frees the blob either way.
bool charsmap_from_base64(const char *base64, Charsmap *map);

// Replaces the allocated string `*text`, which is valid UTF-8, with its normalised form.
void charsmap_apply(const Charsmap *map, char **text);

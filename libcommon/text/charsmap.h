// SentencePiece's precompiled normalisation table: a double-array trie over UTF-8, and its replacements.
#pragma once

#include "text/span.h"

typedef struct Charsmap Charsmap;

// NULL if the text is not such a table.
Charsmap *charsmap_from_base64(const char *base64);
void charsmap_free(Charsmap *map); // accepts NULL

// Replaces the allocated string `*text`, which is valid UTF-8, with its normalised form.
void charsmap_apply(const Charsmap *map, char **text);

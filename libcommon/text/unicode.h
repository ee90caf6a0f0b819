// The Unicode operations that the tokenizers need. Text is valid UTF-8, except for unicode_is_valid. A call
// that takes `char **text` replaces that allocated string with another.
#pragma once

#include "base/error.h"
#include "text/span.h"

bool unicode_is_valid(Span text);

// The length of the first character of a text that is not empty.
int64_t unicode_first_bytes(Span text);
// The length of its first extended grapheme cluster.
int64_t unicode_grapheme_bytes(Span text);

// Without the White_Space characters at one end.
Span unicode_strip_start(Span text);
Span unicode_strip_end(Span text);
// Up to the first White_Space character.
Span unicode_first_word(Span text);

// NFC, or NFKC with `compatibility`.
bool unicode_compose(char **text, bool compatibility, Error *error);

// As Python's str.lower.
void unicode_lower(char **text);

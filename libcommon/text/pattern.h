// Regular expressions over valid UTF-8, in PCRE2's syntax.
#pragma once

#include "base/error.h"
#include "text/span.h"

typedef struct pcre2_real_code_8 Pattern;

// With `literal`, the source is plain text to look for.
bool pattern_compile(const char *source, bool literal, Pattern **pattern, Error *error);
void pattern_free(Pattern *pattern); // accepts NULL

// Finds the first match in `rest` that is not empty, and moves `rest` past it.
bool pattern_next(const Pattern *pattern, Span *rest, Span *match);

// Replaces every match in the allocated string `*text`, which may move. In a replacement that is not
// `literal`, $0 stands for the match.
bool pattern_replace(const Pattern *pattern, const char *replacement, bool literal, char **text,
                     Error *error);

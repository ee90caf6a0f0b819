// Other forms of a text. Strings are new, and the caller frees them.
#pragma once

#include <stdbool.h>

// For comparing with a keyword: its ASCII letters in lower case, and no white space at either end.
char *as_keyword(const char *text);
// As one word of a POSIX shell, in quotes if it needs them.
char *shell_word(const char *text);
// With each `part`, which is not empty, replaced.
char *text_replace(const char *text, const char *part, const char *replacement);
// A finite number, whose digits may be grouped as in Python, TOML and YAML: 100_000.
bool text_to_real(const char *text, double *value);

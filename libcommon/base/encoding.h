// Bytes to clean UTF-8. No encoding is guessed: it is UTF-8, or the one that the user names.
//
// Each decoder makes every line end "\n", with no blanks before it, drops byte order marks, and refuses a
// NUL. The caller frees the text. A failure's message gives cause and remedy, but not the file's name.
#pragma once

#include "base/error.h"

#include <stdint.h>

// Chooses the encoding; NULL is UTF-8. Fails for a name that iconv does not know. `flag` is how the user
// names one, for the advice in messages, and must last. Call it before any thread starts.
bool text_use_encoding(const char *name, const char *flag, Error *error);

// Plain text, such as a caption: in the named encoding, unless it starts with UTF-8's mark. Bytes that spell
// one text in that encoding and another in UTF-8 are refused, since the file does not say which is meant.
bool text_decode(const char *bytes, int64_t size, char **text, Error *error);

// What is UTF-8 by its format, such as JSON, TOML and YAML. The named encoding is only for a file that breaks
// that rule, so a UTF-8 config may lie beside captions in another encoding.
bool text_decode_document(const char *bytes, int64_t size, char **text, Error *error);

// What is UTF-8 whatever the user names, such as an argument or a string of parsed JSON.
bool text_decode_utf8(const char *bytes, int64_t size, char **text, Error *error);

// The decoders' first step: fails on rich text, which people take for plain.
bool text_check_start(const char *bytes, int64_t size, Error *error);

// The length of the UTF-8 byte order mark that the bytes start with, or 0.
int64_t text_mark_bytes(const char *bytes, int64_t size);

// Whether the bytes start with the byte order mark of UTF-16.
bool text_has_utf16_mark(const char *bytes, int64_t size);

// Removes white space, Unicode's too, from both ends of UTF-8 text.
void text_trim(char *text);

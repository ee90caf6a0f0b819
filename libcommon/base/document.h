// Settings that people write, in JSON, TOML or YAML, as Jansson values.
//
//     json_t *root;
//     if (document_load(path, &root, error)) { ...; json_decref(root); }
//
// Only true, false and plain whole numbers have a type. Any other value is a string, as it was typed, since
// 1.10 or a bare no may be a trigger word. The text may be in any encoding that base/encoding.h reads.
// docs/reference/options.md has the limits.
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdint.h>

typedef enum { DOCUMENT_NONE, DOCUMENT_JSON, DOCUMENT_TOML, DOCUMENT_YAML } DocumentFormat;

// By the name's ending, which may be followed by the ".txt" that Notepad adds.
DocumentFormat document_format(const char *path);

// `*root` is an object or an array, or NULL after a failure. A file whose name tells no format is JSON.
// Tables keep the file's order. Of a key that comes twice the last value counts, and a warning says so.
bool document_load(const char *path, json_t **root, Error *error);

// The two halves of document_load. The caller frees the text; `path` is only for messages in the second. That
// prints nothing, and adds the keys that come twice to the set `repeated`, which may be NULL.
enum { MAX_DOCUMENT_BYTES = 16 << 20 };
bool document_read_text(const char *path, char **text, Error *error);
bool document_parse(const char *path, DocumentFormat format, const char *text, json_t **root,
                    json_t *repeated, Error *error);

// Whether a key is one that people use for remarks, such as "_note".
bool is_comment_key(const char *name);

// Whether a setting is anything but false, zero, "no", "off", "none", or empty. People put these in quotes
// too.
bool value_is_on(const json_t *value);
// Whether it is a number, a word for on or off, or empty. A typo such as "flase" is none of them.
bool value_is_switch(const json_t *value);

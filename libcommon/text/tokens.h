// Inside text/ only: what the tokenizers share, for reading their files and for giving out ids.
#pragma once

#include "base/json.h"
#include "text/span.h"

enum { NO_TOKEN = -1, TOKEN_ID_LIMIT = 1 << 24 };

// The first `capacity` ids are kept, and all are counted.
typedef struct {
    int32_t *ids;
    int64_t capacity, count;
} Tokens;

static inline void tokens_add(Tokens *tokens, int32_t id) {
    if (tokens->count < tokens->capacity)
        tokens->ids[tokens->count] = id;
    tokens->count++;
}

// The "type" of a section of tokenizer.json, or "" if it has none.
static inline const char *section_type(const json_t *section) {
    const char *type = json_get_string(section, "type");
    return type ? type : "";
}

// A new reference to the array of a section's steps: itself, or a Sequence's `members_key`. NULL for none.
static inline json_t *section_steps(const JsonFile *file, const char *key, const char *members_key) {
    json_t *section = json_object_get(file->root, key);
    if (strcmp(section_type(section), "Sequence") == 0)
        return json_incref(json_object_get(section, members_key));
    return section && !json_is_null(section) ? json_pack("[O]", section) : NULL;
}

#define fail_unsupported(error, file, what, name) \
    fail(error, "%s: %s \"%.100s\" is not supported; use the model's own tokenizer", (file)->path, what, name)
#define fail_malformed(error, file, what) \
    fail(error, "%s: %s is malformed; download it again", (file)->path, what)

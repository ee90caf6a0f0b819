// What the readers of a tokenizer.json's sections share.
#pragma once

#include "base/json.h"

// A section's steps, as a list that `file` owns: none, the one under `key`, or a Sequence's `members_key`.
typedef struct {
    json_t *section, *members;
    int64_t count;
} SectionSteps;

SectionSteps section_steps(const JsonFile *file, const char *key, const char *members_key);
JsonFile section_step(const JsonFile *file, SectionSteps steps, int64_t index);

// The object's "type", or "" if it has none.
const char *section_type(const json_t *object);

#define fail_unsupported(error, file, what, name) \
    fail(error, "%s: %s \"%.100s\" is not supported; use the model's own tokenizer", (file)->path, what, name)
#define fail_malformed(error, file, what) \
    fail(error, "%s: %s is malformed; download it again", (file)->path, what)

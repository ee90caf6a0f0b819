// The readers behind document.h. Each returns NULL after filling in `fault`'s line and text. Keys that
// come twice in one table go into the set `repeated`; TOML forbids them.
#pragma once

#include "base/json.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NESTING = 64 }; // of TOML and YAML; Jansson has a limit of its own
#define TOO_DEEP "it is nested more than 64 deep"
#define HOLDS_NUL "a value has a NUL in it"

// An integer if that prints as the same text, and otherwise a string.
static inline json_t *document_scalar(const char *text) {
    char written[32];
    long long number = strtoll(text, NULL, 10);
    snprintf(written, sizeof written, "%lld", number);
    return strcmp(text, written) ? json_string_nocheck(text) : json_integer(number);
}

static inline json_t *document_refuse(json_error_t *fault, size_t line, const char *why) {
    fault->line = (int)line;
    snprintf(fault->text, sizeof fault->text, "%s", why);
    return NULL;
}

// After a syntax error, `*unexpected` is the character to blame, or stays as it was.
json_t *json_to_document(const char *text, json_t *repeated, json_error_t *fault, char *unexpected);
json_t *toml_to_json(const char *text, json_error_t *fault);
json_t *yaml_to_json(const char *text, json_t *repeated, json_error_t *fault);

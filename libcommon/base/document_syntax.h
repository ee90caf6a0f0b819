// The readers behind document.h. Each returns NULL after filling in `fault`'s line and text. Keys that
// come twice in one table go into the set `repeated`; TOML forbids them.
#pragma once

#include "base/json.h"

#define HOLDS_NUL "a value has a NUL in it"

// A number if it would be written back just so, and otherwise a string.
json_t *document_scalar(const char *text);

json_t *json_to_document(const char *text, json_t *repeated, json_error_t *fault);
json_t *toml_to_json(const char *text, json_error_t *fault);
json_t *yaml_to_json(const char *text, json_t *repeated, json_error_t *fault);

// An ai-toolkit config as a whole, for the tools that read its datasets and its prompts from it.
#pragma once

#include <jansson.h>

// The table of its run, which is borrowed; or NULL.
json_t *ai_toolkit_process(const json_t *root);

// A new value in which the job's `name`, which may be NULL, stands for each [name].
json_t *ai_toolkit_named(json_t *value, const char *name);
const char *ai_toolkit_name(const json_t *root);

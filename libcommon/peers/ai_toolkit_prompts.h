// The sample prompts of an ai-toolkit config.
#pragma once

#include <jansson.h>

// A new array of objects with the keys of peers/prompt_file.h, whose values are not yet checked. They have
// only what differs from prompt to prompt. `warnings`, which may be NULL, gets a sentence for each setting
// that is not applied.
json_t *ai_toolkit_prompts(const json_t *root, json_t *warnings);

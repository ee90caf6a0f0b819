// The prompts to render, and their place in the cache.
#pragma once

#include "cache-format/cache.h"
#include "validate/options.h"

// --validation-prompt if given, else the cache's list; fails if there is none. It runs dit-text-encode for
// those that the cache lacks. The caller frees the array; the strings are the options' or the cache's.
bool validation_prompts(const ValidateOptions *options, Cache *cache, StringList *prompts, Error *error);

// Likewise, runs dit-text-encode if the cache lacks this one.
bool require_negative_prompt(const ValidateOptions *options, Cache *cache, const char *prompt, Error *error);

// The prompts to render, and their place in the cache.
#pragma once

#include "cache-format/cache.h"
#include "validate/options.h"

// Fills `own_prompts` and `prompt_warnings`, which the caller releases even after a failure.
bool read_own_prompts(ValidateOptions *options, const Options *parsed, Error *error);

// Runs dit-text-encode for those of the texts that the cache lacks.
bool require_encoded(const ValidateOptions *options, Cache *cache, const StringList *texts, Error *error);

// Warns if the encoders that the model's flags name are not those that made the cache.
void warn_of_other_encoders(const ValidateOptions *options, Cache *cache);

// Reads the prompts that the flags give, and has dit-text-encode add to the cache those that it lacks.
#pragma once

#include "validate/setup.h"

// Fills the two empty arrays, and points the options' `own_prompts` and `prompt_warnings` at them.
bool read_own_prompts(ValidateOptions *options, json_t *prompts, json_t *warnings, Error *error);

// The texts are the keys of an object, from which this removes those that the cache already has.
bool require_encoded(const Setup *setup, json_t *texts, Error *error);

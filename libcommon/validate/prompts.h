// Reads the prompts that the flags give, and has dit-text-encode add to the cache those that it lacks.
#pragma once

#include "validate/setup.h"

// Fills `own_prompts` and `prompt_warnings`, which the caller releases even after a failure.
bool read_own_prompts(ValidateOptions *options, Error *error);

// The texts are the keys of an object, from which this removes those that the cache already has.
bool require_encoded(const Setup *setup, json_t *texts, Error *error);

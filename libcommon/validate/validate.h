// dit-validate: renders what is not yet rendered, in a process that the trainer never waits for.
#pragma once

#include "validate/options.h"

bool validate_main(const ValidateOptions *options, const Options *parsed, Error *error);

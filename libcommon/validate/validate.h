// dit-validate: renders and measures what is not yet done, in a process that the trainer never waits for.
#pragma once

#include "validate/options.h"

bool validate_main(ValidateOptions *options, const Options *parsed, Error *error);

// What a plan needs of a dataset description. It stands apart so that the trainer links no image library.
#pragma once

#include "base/error.h"

#include <jansson.h>

// For Toolchain.described_sizes.
json_t *described_sizes(const char *path, Error *error);

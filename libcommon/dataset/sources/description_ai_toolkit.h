// The `datasets` of an ai-toolkit config.
#pragma once

#include "dataset/sources/description.h"

bool description_read_ai_toolkit(const json_t *root, Description *description, Error *error);

// kohya's layout, for adapters/files/write.c.
#pragma once

#include "adapters/files/write.h"

// Declares and appends every tensor.
bool lora_write_kohya(TensorWriter *writer, const LoraContents *contents, const LoraFormat *format,
                      Error *error);

// kohya's layout, for adapters/files/write.c.
#pragma once

#include "adapters/files/write.h"

// Declares and appends every tensor.
bool adapter_write_kohya(TensorWriter *writer, const AdapterContents *contents, const AdapterFormat *format,
                         Error *error);

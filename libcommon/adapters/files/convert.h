// Writes an adapter file again, in another layout or type.
#pragma once

#include "adapters/files/read.h"

// `family` is needed for kohya's layout only. `strength` multiplies B: 1 keeps the adapter's own.
bool adapter_convert(const AdapterFile *file, AdapterLayout layout, const Family *family, DType type,
                     double strength, const char *path, Error *error);

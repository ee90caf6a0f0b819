// Writes an adapter file again, in another layout or type.
#pragma once

#include "adapters/files/layouts.h"

// The metadata is the file's, and not the format's. `strength` multiplies B: 1 keeps the adapter's own.
bool adapter_convert(const AdapterFile *file, AdapterFormat format, double strength, const char *path,
                     Error *error);

// Writes an adapter in diffusers' or kohya's layout. Its scale is folded into B and alpha equals the rank, so
// that every loader gives the same strength. The file is replaced atomically.
#pragma once

#include "adapters/files/layouts.h"

// With this adapter's layers, and the values that `read` gives.
bool adapter_write_values(const char *path, const Adapter *adapter, AdapterReader read, const void *context,
                          const AdapterFormat *format, Error *error);

// With the values that a runtime trains.
bool adapter_save(const char *path, const Adapter *adapter, Runtime *runtime, StateKind state,
                  const AdapterFormat *format, Error *error);

// With another file's values and metadata, in place of the format's. `strength` multiplies B: 1 keeps the
// adapter's own.
bool adapter_convert(const AdapterFile *file, AdapterFormat format, double strength, const char *path,
                     Error *error);

// Warns, and returns true, if diffusers or ComfyUI would not read this layer from a file in this layout.
bool adapter_warn_of_layer(const Family *family, AdapterLayout layout, const char *module);

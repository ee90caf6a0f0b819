// Writes an adapter in diffusers', kohya's or LyCORIS's layout. Its scale is folded in and alpha equals the
// rank, so that every loader gives the same strength. The file is replaced atomically.
#pragma once

#include "adapters/files/layouts.h"

// The layout in which these layers are written when diffusers' or kohya's is asked for. Only for a LoKr does
// it differ. `family` may be NULL.
AdapterLayout adapter_written_layout(const AdapterLayer *layers, int count, const Family *family,
                                     AdapterLayout asked);

// With the layers and values of `output`, whose writer it sets.
bool adapter_write_output(const char *path, AdapterOutput *output, Error *error);

// With this adapter's layers, and the values that `read` gives.
bool adapter_write_values(const char *path, const Adapter *adapter, AdapterReader read, const void *context,
                          const AdapterFormat *format, Error *error);

// With the values that a runtime trains.
bool adapter_save(const char *path, const Adapter *adapter, Runtime *runtime, StateKind state,
                  const AdapterFormat *format, Error *error);

// With another file's values, and its metadata unless the format has some. `strength` multiplies B: 1 keeps
// the adapter's own.
bool adapter_convert(const AdapterFile *file, AdapterFormat format, double strength, const char *path,
                     Error *error);

// `layout` is the one that it is written in.
bool diffusers_loads_lokr(const AdapterLayer *layers, int count, const Family *family, AdapterLayout layout);

// Warns if diffusers or ComfyUI would not read one of these layers from a file in the layout that is asked
// for.
void adapter_warn_of_layers(const AdapterLayer *layers, int count, const Family *family, AdapterLayout asked);

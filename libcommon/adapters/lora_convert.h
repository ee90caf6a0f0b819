// Writes an adapter file again, in another layout or type.
#pragma once

#include "adapters/lora_file.h"

// `publisher` is needed for kohya's layout only. `strength` multiplies B: 1 keeps the adapter's own.
bool lora_convert_scaled(const LoraFile *file, LoraLayout layout, Publisher publisher, DType type,
                         double strength, const char *path, Error *error);

static inline bool lora_convert(const LoraFile *file, LoraLayout layout, Publisher publisher, DType type,
                                const char *path, Error *error) {
    return lora_convert_scaled(file, layout, publisher, type, 1, path, error);
}

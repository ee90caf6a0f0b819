// Which family of models an adapter file is for.
#pragma once

#include "adapters/files/file.h"

// From its keys, sizes or metadata; NULL if none of them tells.
const Family *adapter_family(const AdapterFile *file);

// Unsupported families reuse the names of our families' layers. This fails, naming the keys, unless the
// blocks and sizes are those of a published model. A narrow model, as in tests and demos, may have any.
bool adapter_check_published(const AdapterFile *file, Error *error);

// Fails if the file's metadata names an unsupported family, whose layers may have a supported one's sizes
// too.
bool adapter_check_stated_family(const AdapterFile *file, Error *error);

// Fails if the file's keys or sizes show another family than this.
bool adapter_check_family(const AdapterFile *file, const Family *family, Error *error);

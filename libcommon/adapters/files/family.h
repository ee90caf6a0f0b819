// Which family of models an adapter file is for.
#pragma once

#include "adapters/files/read.h"

// From its keys, sizes or metadata; PUBLISHER_ANY if none of them tells.
Publisher adapter_publisher(const AdapterFile *file);

// Other families reuse the names of FLUX.1's and SD3's layers. This fails, naming the keys, unless the blocks
// and sizes are those of a published model. A narrow model, as in tests and demos, may have any.
bool adapter_check_published(const AdapterFile *file, Error *error);

// Fails if the file's metadata names another family, whose layers may well have FLUX.1's names and sizes.
bool adapter_check_stated_family(const AdapterFile *file, Error *error);

// Fails if the file's keys or sizes show another family than this.
bool adapter_check_publisher(const AdapterFile *file, Publisher publisher, Error *error);

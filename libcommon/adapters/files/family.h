// Which family of models an adapter file is for.
#pragma once

#include "adapters/files/read.h"

// From its keys, sizes or metadata; PUBLISHER_ANY if none of them tells.
Publisher lora_publisher(const LoraFile *file);

// Other families reuse the names of FLUX.1's and SD3's layers. This fails, naming the keys, unless the blocks
// and sizes are those of a published model. A narrow model, as in tests and demos, may have any.
bool lora_check_published(const LoraFile *file, Error *error);

// Fails if the file's metadata names another family, whose layers may well have FLUX.1's names and sizes.
bool lora_check_stated_family(const LoraFile *file, Error *error);

// Fails if the file's keys or sizes show another family than this.
bool lora_check_publisher(const LoraFile *file, Publisher publisher, Error *error);

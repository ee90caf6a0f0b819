// Describes an adapter file, for `dit-lora info`.
#pragma once

#include "adapters/files/read.h"

// Prints one field a line, or a record with --json.
void adapter_print_info(const AdapterFile *file);

// dit-lora info.
#pragma once

#include "adapters/files/read.h"

// Prints what the file is, as results.
void adapter_print_info(const AdapterFile *file);

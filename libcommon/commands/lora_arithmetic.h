// dit-lora mix, resize and extract. Each prints its results. Their number of words has been checked.
#pragma once

#include "commands/lora.h"

bool lora_run_mix(const LoraSettings *settings, Error *error);
bool lora_run_resize(const LoraSettings *settings, Error *error);
bool lora_run_extract(const LoraSettings *settings, Error *error);

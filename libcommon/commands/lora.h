// The commands of dit-lora. `paths` are the adapter, as a file or a folder, and then what to write.
#pragma once

#include "base/error.h"

typedef struct {
    const char *format; // --to, or NULL
    const char *precision;
    const char *model; // or NULL
    double strength;
    bool transformer_only;
} LoraCommandOptions;

bool lora_command_info(const LoraCommandOptions *options, const char *const *paths, Error *error);
bool lora_command_convert(const LoraCommandOptions *options, const char *const *paths, Error *error);
bool lora_command_merge(const LoraCommandOptions *options, const char *const *paths, Error *error);

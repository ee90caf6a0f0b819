// The commands of dit-lora.
#pragma once

#include "cli/options.h"

#define LORA_COMMANDS "info FILE | convert --to diffusers|kohya IN OUT | merge --model M LORA OUT"

typedef struct {
    CommonOptions common;
    StringList words;   // the command; the adapter, as a file or a folder; and what to write
    const char *format; // --to, or NULL
    const char *precision;
    const char *model; // or NULL
    double strength;
    bool transformer_only;
} LoraSettings;

// A ToolFunction, for LoraSettings.
bool lora_main(void *settings, Options *options, Error *error);

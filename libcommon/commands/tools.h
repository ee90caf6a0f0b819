// Every tool's option tables and help, in one place, since one config file serves them all. Every tool links
// this file, so it refers to tables and not to the tools' work.
#pragma once

#include "cli/options.h"
#include "commands/lora.h"
#include "encode/encode.h"

extern const Tool bucket_tool, vae_encode_tool, text_encode_tool, train_tool, validate_tool, cache_tool,
    lora_tool;
extern const Toolchain toolchain;

typedef struct {
    TextOptions text;
    EncodeOptions encode;
} TextEncodeSettings;

#define CACHE_COMMANDS "ls | stat | verify | gc | export DIR"

typedef struct {
    CommonOptions common;
    StringList words;
} CacheSettings;

#define LORA_COMMANDS "info FILE | convert --to diffusers|kohya IN OUT | merge --model M LORA OUT"

typedef struct {
    CommonOptions common;
    StringList words;
    LoraCommandOptions command;
} LoraSettings;

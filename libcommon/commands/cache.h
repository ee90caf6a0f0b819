// The commands of dit-cache. They print their results, and only gc changes the cache.
#pragma once

#include "cli/options.h"

#define CACHE_COMMANDS "ls | stat | verify | gc | export DIR"

typedef struct {
    CommonOptions common;
    StringList words; // the command, and its argument
} CacheSettings;

// A ToolFunction, for CacheSettings.
bool cache_main(void *settings, Options *options, Error *error);

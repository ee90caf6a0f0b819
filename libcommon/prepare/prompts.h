// The validation prompts that dit-text-encode was given.
#pragma once

#include "prepare/encode.h"

typedef struct {
    bool given; // even if as an empty file
    const char **items;
    int64_t count;
    char *file_text; // what the file's items point into
} PromptList;

// The flags' prompts as they are, then the file's lines that are not blank, trimmed. `list` starts zeroed, is
// to be freed even after a failure, and must not outlive `options`.
bool prompt_list_load(const TextOptions *options, PromptList *list, Error *error);
void prompt_list_free(PromptList *list);

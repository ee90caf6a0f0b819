#include "prepare/prompts.h"

#include "base/encoding.h"
#include "base/files.h"
#include "base/memory.h"

#include <string.h>

enum { MAX_FILE_MIB = 1 };

static bool read_text(const char *path, char **text, Error *error) {
    char *bytes;
    int64_t size;
    if (!file_read(path, MAX_FILE_MIB * MIB, &bytes, &size, error))
        return false;
    bool ok = text_decode(bytes, size, text, error) || fail_within(error, "%s", path);
    free(bytes);
    return ok;
}

bool prompt_list_load(const TextOptions *options, PromptList *list, Error *error) {
    list->given = options->prompts.count > 0 || options->prompts_file;
    for (int64_t i = 0; i < options->prompts.count; i++)
        APPEND(list->items, list->count, options->prompts.items[i]);
    if (!options->prompts_file)
        return true;
    if (!read_text(options->prompts_file, &list->file_text, error))
        return fail_within(error, "--validation-prompts");
    char *rest = list->file_text;
    for (char *line; (line = strsep(&rest, "\n"));) {
        text_trim(line);
        if (*line)
            APPEND(list->items, list->count, line);
    }
    return true;
}

void prompt_list_free(PromptList *list) {
    free((void *)list->items);
    free(list->file_text);
}

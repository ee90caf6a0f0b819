// Config files in every syntax, the prompt files that they name, and command lines.
#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"

#include "tests/fuzz/support.h"
#include "tests/unit/all_tools.h"

#include <string.h>

enum { MAX_ARGUMENTS = 32 };

static void parse(const char *config, const char *typed) {
    char *copy = string_copy(typed), *rest = copy,
         *argv[MAX_ARGUMENTS] = {"dit-all", "--config", (char *)config};
    int argc = 3;
    while (rest && *rest && argc < MAX_ARGUMENTS)
        argv[argc++] = strsep(&rest, " ");
    AllSettings settings;
    Options *options;
    Error error = {0};
    bool ok = options_parse(&all_tools, argc, argv, &settings, &options, &error);
    bool is_unread = strncmp(error.message, "--config: ", strlen("--config: ")) == 0;
    if (fuzz_check(ok, &error)) {
        json_decref(options_to_json(options));
        fuzz_require(settings.train.recipe.rank >= 1 && settings.train.recipe.batch_size >= 1,
                     "values are in their ranges");
    } else {
        fuzz_require(error.status == STATUS_USAGE || is_unread,
                     "a failure is one of usage, unless the file is not text");
    }
    options_free(options);
    free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {"c.json",      "c.toml",       "c.yaml",       "c.sh", "typed",
                                        "prompts.txt", "prompts.toml", "prompts.json", NULL};
    enum { CONFIGS = 4 };
    fuzz_unpack(data, size, names);
    char *typed = NULL;
    Error absent;
    (void)file_read("typed", MIB, &typed, NULL, &absent);
    for (int i = 0; i < CONFIGS; i++)
        if (path_exists(names[i]))
            parse(names[i], typed ? typed : "");
    free(typed);
    return 0;
}

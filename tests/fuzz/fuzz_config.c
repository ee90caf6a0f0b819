// Config files in every syntax, the prompt files that they name, and command lines.
#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "commands/tools.h"
#include "peers/prompt_file.h"
#include "train/options.h"

#include "tests/fuzz/support.h"

#include <string.h>

enum { MAX_ARGUMENTS = 32 };

static void parse(const Tool *tool, const char *config, const char *typed) {
    char *copy = string_copy(typed), *rest = copy,
         *argv[MAX_ARGUMENTS] = {(char *)tool->name, "--config", (char *)config};
    int argc = 3;
    while (rest && *rest && argc < MAX_ARGUMENTS)
        argv[argc++] = strsep(&rest, " ");
    void *settings = NEW(char, (int64_t)tool->settings_bytes);
    Options *options;
    Error error = {0};
    bool ok = options_parse(tool, argc, argv, settings, &options, &error);
    bool is_unread = strncmp(error.message, "--config: ", strlen("--config: ")) == 0;
    if (fuzz_check(ok, &error)) {
        json_decref(options_to_json(options));
        const TrainOptions *train = tool == &train_tool ? settings : NULL;
        fuzz_require(!train || (train->recipe.rank >= 1 && train->recipe.batch_size >= 1),
                     "values are in their ranges");
    } else {
        fuzz_require(error.status == STATUS_USAGE || is_unread,
                     "a failure is one of usage, unless the file is not text");
    }
    options_free(options);
    free(settings);
    free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {"c.json",      "c.toml",       "c.yaml",       "c.sh", "typed",
                                        "prompts.txt", "prompts.toml", "prompts.json", NULL};
    static const Tool *const tools[] = {&bucket_tool, &train_tool, &validate_tool};
    enum { CONFIGS = 4 };
    fuzz_unpack(data, size, names);
    char *typed = NULL;
    Error absent;
    (void)file_read("typed", MIB, &typed, NULL, &absent);
    for (int i = 0; i < CONFIGS; i++)
        for (int j = 0; j < COUNT_OF(tools) && path_exists(names[i]); j++)
            parse(tools[j], names[i], typed ? typed : "");
    // A config may hold its own prompts.
    json_auto_t *prompts = json_array(), *warnings = json_array();
    for (int i = 0; i < CONFIGS; i++) {
        Error error = {0};
        if (path_exists(names[i]))
            fuzz_check(prompt_file_read(names[i], prompts, warnings, &error), &error);
    }
    free(typed);
    return 0;
}

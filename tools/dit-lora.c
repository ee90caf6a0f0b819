#include "base/files.h"
#include "base/memory.h"
#include "cli/tool.h"
#include "commands/tools.h"

#include <omp.h>
#include <string.h>

// A config file's save_format is that of the run's adapter, so only the flag makes a folder of such a name.
static void settle_single_file(LoraCommandOptions *command, const Options *options) {
    if (!command->format || !strcmp(command->format, "single-file") ||
        (!strcmp(command->format, "diffusers") && options_typed(options, "to")))
        return;
    options_unused(options, "to", "here: merge writes a whole model, and convert writes an adapter");
    command->format = NULL;
}

static bool run(void *opaque, Options *options, Error *error) {
    static const struct {
        const char *name;
        int paths;
        bool (*run)(const LoraCommandOptions *options, const char *const *paths, Error *error);
    } commands[] = {{"info", 1, lora_command_info},
                    {"convert", 2, lora_command_convert},
                    {"merge", 2, lora_command_merge}};
    LoraSettings *settings = opaque;
    StringList words = settings->words;
    if (words.count == 0)
        return fail_usage(error, "no command was given; use " LORA_COMMANDS);
    if (settings->common.threads)
        omp_set_num_threads((int)settings->common.threads);
    for (int i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(words.items[0], commands[i].name) != 0)
            continue;
        if (words.count != 1 + commands[i].paths || !words.items[words.count - 1][0])
            return fail_usage(error, "%s takes %s; use " LORA_COMMANDS, commands[i].name,
                              commands[i].paths == 1 ? "one file" : "an adapter and a path to write");
        if (commands[i].run == lora_command_merge && path_has_suffix(words.items[2], ".safetensors"))
            settle_single_file(&settings->command, options);
        return commands[i].run(&settings->command, words.items + 1, error);
    }
    return fail_usage(error, "there is no command `%s`; use " LORA_COMMANDS, words.items[0]);
}

int main(int argc, char **argv) {
    LoraSettings settings = {0};
    return tool_main(&lora_tool, argc, argv, &settings, run);
}

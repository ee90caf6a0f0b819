#include "base/memory.h"
#include "cli/tool.h"
#include "commands/cache.h"

#define COMMANDS "ls | stat | verify | gc | export DIR"

typedef struct {
    CommonOptions common;
    StringList words;
} Settings;

static const Option own_options[] = {
    {"command", OPTION_STRINGS, offsetof(Settings, words), .positional = true}, {0}};

static const Tool tool = {
    .name = "dit-cache",
    .summary = "Shows, checks, shrinks and exports what a cache holds.",
    .example = "dit-cache stat --cache ./cache",
    .usage = COMMANDS " [OPTION]...",
    .notes = "Commands:\n"
             "  ls          a line for each sample: id, bucket, what is encoded, path, caption\n"
             "  stat        counts, size and settings\n"
             "  verify      reads every record in use, and checks its checksums\n"
             "  gc          removes what no sample or prompt uses, and gives the space back\n"
             "  export DIR  writes ID.safetensors for each sample",
    .everyday = "cache|json",
    .groups = {{"Command", own_options, 0}, {"Common", common_options, offsetof(Settings, common)}}};

typedef bool (*Command)(Cache *cache, const SampleList *list, Error *error);

static Command find_command(const char *name) {
    static const struct {
        const char *name;
        Command run;
    } commands[] = {{"ls", cache_command_ls},
                    {"stat", cache_command_stat},
                    {"verify", cache_command_verify},
                    {"gc", cache_command_gc}};
    for (int i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return commands[i].run;
    return NULL;
}

static bool run(void *opaque, Options *options, Error *error) {
    (void)options;
    const Settings *settings = opaque;
    StringList words = settings->words;
    if (words.count == 0)
        return fail_usage(error, "no command was given; use " COMMANDS);
    Command command = find_command(words.items[0]);
    if (!command && strcmp(words.items[0], "export") != 0)
        return fail_usage(error, "there is no command `%s`; use " COMMANDS, words.items[0]);
    if (command && words.count > 1)
        return fail_usage(error, "%s takes no argument; name the cache with --cache %s", words.items[0],
                          words.items[1]);
    if (!command && (words.count != 2 || words.items[1][0] == '\0'))
        return fail_usage(error, "export takes one folder; use `dit-cache export DIR`");
    Cache *cache =
        cache_open(settings->common.cache, command == cache_command_gc ? CACHE_ALONE : CACHE_READ, error);
    SampleList list = {0};
    bool ok =
        cache && cache_load_samples(cache, NULL, &list, error) &&
        (command ? command(cache, &list, error) : cache_command_export(cache, &list, words.items[1], error));
    sample_list_free(&list);
    cache_close(cache);
    return ok;
}

int main(int argc, char **argv) {
    Settings settings = {0};
    return tool_main(&tool, argc, argv, &settings, run);
}

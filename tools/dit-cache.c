#include "base/memory.h"
#include "cli/tool.h"
#include "commands/cache.h"
#include "commands/tools.h"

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
    const CacheSettings *settings = opaque;
    StringList words = settings->words;
    if (words.count == 0)
        return fail_usage(error, "no command was given; use " CACHE_COMMANDS);
    Command command = find_command(words.items[0]);
    if (!command && strcmp(words.items[0], "export") != 0)
        return fail_usage(error, "there is no command `%s`; use " CACHE_COMMANDS, words.items[0]);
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
    CacheSettings settings = {0};
    return tool_main(&cache_tool, argc, argv, &settings, run);
}

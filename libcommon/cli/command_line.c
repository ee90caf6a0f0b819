// Parses a command line, and then the config file that it names.
#include "base/encoding.h"
#include "base/files.h"
#include "cli/options_internal.h"

static bool take_positional(Options *options, const char *argument, Error *error) {
    for (int64_t i = 0; i < options->count; i++)
        if (options->bindings[i].option->positional)
            return options_assign(options, options->bindings[i].option->name, argument, ORIGIN_COMMAND_LINE,
                                  error);
    const Tool *tool = options->tool;
    if (tool->toolchain && path_exists(argument))
        return fail_usage(error, "unexpected argument '%.200s'; %s", argument,
                          tool->toolchain->stray_path_advice);
    return fail_usage(
        error, "unexpected argument '%.200s'; put quotes around a value that has spaces, or see %s --help",
        argument, tool->name);
}

// Takes --name=value, or --name and the argument after it if it needs one. Moves `*at` to the last of them.
static bool take_flag(Options *options, int argc, char **argv, int *at, Error *error) {
    char *joined = string_copy(argv[*at] + 2);
    AUTO_FREE char *name = strsep(&joined, "=");
    const Binding *binding = options_find(options, name);
    if (!binding && !options_check_other(options, name, ORIGIN_COMMAND_LINE, error))
        return false;
    const char *value = joined ? joined : "true";
    if (!joined && options_use_of(options, name) == USE_VALUE) {
        if (++*at == argc || is_flag(argv[*at]))
            return fail_needs_value(name, error);
        value = argv[*at];
    }
    return !binding || options_assign(options, binding->option->name, value, ORIGIN_COMMAND_LINE, error);
}

static bool take_command_line(Options *options, int argc, char **argv, Error *error) {
    bool ok = true, flags_ended = false;
    for (int i = 1; ok && i < argc; i++) {
        const char *argument = argv[i];
        if (flags_ended || argument[0] != '-' || !argument[1])
            ok = take_positional(options, argument, error);
        else if (!strcmp(argument, "--"))
            flags_ended = true;
        else if (argument[1] == '-')
            ok = take_flag(options, argc, argv, &i, error);
        else
            ok = fail_usage(error, "unknown option %.100s; options start with two hyphens, see %s --help",
                            argument, options->tool->name);
    }
    return ok;
}

bool options_parse(const Tool *tool, int argc, char **argv, void *settings, Options **options, Error *error) {
    if (!options_new(tool, settings, options, error))
        return false;
    Options *parsed = *options;
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++) {
        parsed->want_manual |= !strcmp(argv[i], "--help=man");
        parsed->want_help |= parsed->want_manual || !strcmp(argv[i], "--help") || !strcmp(argv[i], "-h");
        parsed->want_version |= !strcmp(argv[i], "--version");
    }
    if (parsed->want_help || parsed->want_version)
        return true;
    if (!take_command_line(parsed, argc, argv, error))
        return false;
    const Binding *config = options_find(parsed, "config");
    if (!config || !tool->toolchain)
        return true;
    // Twice: the command line's encoding is the config file's, and the file may name that of the others.
    const char *const *encoding = options_find(parsed, "text-encoding")->field;
    return text_use_encoding(*encoding, "--text-encoding", error) &&
           (config->origin == ORIGIN_DEFAULT ||
            (options_read_config(parsed, *(const char **)config->field, error) &&
             text_use_encoding(*encoding, "--text-encoding", error)));
}

#include "base/encoding.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/options_internal.h"

#include <assert.h>
#include <string.h>

enum { MAX_FAULTS = 100 };

const Option common_options[] = {
    {"cache", OPTION_PATH, offsetof(CommonOptions, cache), .initial = "./cache", .value_name = "DIR",
     .help = "the cache folder", .is_output = true},
    {"config", OPTION_PATH, offsetof(CommonOptions, config), .value_name = "FILE",
     .help = "options for all the tools, ours or another trainer's, as JSON, TOML, YAML or one argument a "
             "line; the command line wins"},
    {"threads", OPTION_INT, offsetof(CommonOptions, threads), .max = MAX_THREADS,
     .help = "CPU threads (default: every core that the process may use)"},
    {"text-encoding", OPTION_STRING, offsetof(CommonOptions, text_encoding), .value_name = "NAME",
     .help = "of captions, tables, configs and prompt files, as iconv names it (default: UTF-8)"},
    {"overwrite", OPTION_FLAG, offsetof(CommonOptions, overwrite),
     .help = "let an output replace a file of another kind; never an input"},
    {"json", OPTION_FLAG, offsetof(CommonOptions, json), .help = "print results as JSON Lines"},
    {"quiet", OPTION_FLAG, offsetof(CommonOptions, quiet), .help = "print no progress or notes"},
    {0}};

bool options_new(const Tool *tool, void *settings, Options **made, Error *error) {
    Options *options = *made = NEW(Options, 1);
    options->tool = tool;
    options->settings = settings;
    for (int i = 0; i < MAX_OPTION_GROUPS; i++) {
        const OptionGroup *group = &options->tool->groups[i];
        for (const Option *option = group->options; option && option->name; option++) {
            APPEND(options->bindings, options->count,
                   (Binding){.option = option, .field = (char *)settings + group->offset + option->offset});
            if (!binding_reset(options, &options->bindings[options->count - 1], error))
                return false;
        }
    }
    return true;
}

static bool take_positional(Options *options, const char *argument, Error *error) {
    for (int64_t i = 0; i < options->count; i++)
        if (options->bindings[i].option->positional)
            return options_assign(options, options->bindings[i].option->name, argument, ORIGIN_COMMAND_LINE,
                                  error);
    if (path_exists(argument))
        return fail_usage(error,
                          "unexpected argument '%.200s'; put its flag before it, such as --cache, --model or "
                          "--config. Pictures go to dit-bucket",
                          argument);
    return fail_usage(
        error, "unexpected argument '%.200s'; put quotes around a value that has spaces, or see %s --help",
        argument, options->tool->name);
}

bool options_take_flag(Options *options, const char *name, const char *value, const char *next, Origin origin,
                       bool *took_next, Error *error) {
    const Binding *binding = options_find(options, name);
    bool takes_value = binding && binding->option->kind != OPTION_FLAG;
    if (!binding && !options_pass_over(options, name, origin, &takes_value, error))
        return false;
    *took_next = takes_value && !value;
    if (*took_next && (!next || !strncmp(next, "--", 2)))
        return fail_needs_value(name, error);
    if (!binding)
        return true;
    if (!strcmp(binding->option->name, "config") && (binding->origin != ORIGIN_DEFAULT))
        return fail_usage(error, "only one --config is read; join the files");
    if (!value)
        value = takes_value ? next : "true";
    return options_assign(options, binding->option->name, value, origin, error);
}

static bool take_command_line(Options *options, int argc, char **argv, Error *error) {
    bool ok = true, flags_ended = false;
    for (int i = 1; ok && i < argc; i++) {
        const char *argument = argv[i];
        if (flags_ended || argument[0] != '-' || !argument[1]) {
            ok = take_positional(options, argument, error);
        } else if (!strcmp(argument, "--")) {
            flags_ended = true;
        } else if (argument[1] != '-') {
            ok = fail_usage(error, "unknown option %.100s; options start with two hyphens, see %s --help",
                            argument, options->tool->name);
        } else {
            char *value = string_copy(argument + 2), *name = strsep(&value, "=");
            bool took_next = false;
            ok = options_take_flag(options, name, value, i + 1 < argc ? argv[i + 1] : NULL,
                                   ORIGIN_COMMAND_LINE, &took_next, error);
            i += took_next;
            free(name);
        }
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
    if (!config)
        return true;
    // Twice: the command line's encoding is the config file's, and the file may name that of the others.
    const char *const *encoding = options_find(parsed, "text-encoding")->field;
    return text_use_encoding(*encoding, error) &&
           (config->origin == ORIGIN_DEFAULT ||
            (options_read_config(parsed, *(const char **)config->field, error) &&
             text_use_encoding(*encoding, error)));
}

void options_free(Options *options) {
    if (!options)
        return;
    for (int64_t i = 0; i < options->count; i++)
        free(options->bindings[i].items);
    for (int64_t i = 0; i < options->string_count; i++)
        free(options->strings[i]);
    free(options->bindings);
    free(options->strings);
    free(options->remarks);
    free((void *)options->faults);
    free(options->config_directory);
    free(options);
}

const char *options_keep(Options *options, char *text) {
    APPEND(options->strings, options->string_count, text);
    return text;
}

void options_remark(Options *options, RemarkKind kind, char *text) {
    APPEND(options->remarks, options->remark_count, (Remark){kind, options_keep(options, text)});
}

bool options_fault(Options *options, const Error *error) {
    for (int64_t i = 0; i < options->fault_count; i++)
        if (!strcmp(options->faults[i], error->message))
            return true;
    if (options->fault_count < MAX_FAULTS)
        APPEND(options->faults, options->fault_count, options_keep(options, string_copy(error->message)));
    return true;
}

void options_print_remarks(const Options *options) {
    for (int64_t i = 0; i < options->remark_count; i++) {
        Remark *remark = &options->remarks[i];
        if (remark->text && remark->kind == REMARK_WARNING)
            log_warning("%s", remark->text);
        else if (remark->text)
            log_note("%s", remark->text);
        remark->text = NULL;
    }
}

bool options_given(const Options *options, const char *name) {
    const Binding *binding = options_find(options, name);
    assert(binding);
    return binding->origin != ORIGIN_DEFAULT;
}

bool options_inherited(const Options *options, const char *name) {
    const Binding *binding = options_find(options, name);
    return binding && binding->origin == ORIGIN_INHERITED;
}

bool options_typed(const Options *options, const char *name) {
    const Binding *binding = options_find(options, name);
    return binding && binding->origin == ORIGIN_COMMAND_LINE;
}

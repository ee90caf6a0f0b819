// The options of one parse: looking them up, and what they own.
#include "base/log.h"
#include "cli/options_internal.h"

#include <assert.h>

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

char *option_key(const char *name) {
    char *key = string_copy(name);
    for (char *hyphen = key; (hyphen = strchr(hyphen, '-'));)
        *hyphen = '_';
    return key;
}

bool option_has_name(const Option *option, const char *name) {
    return name_position(name, option->name) >= 0 || name_position(name, option->aliases) >= 0;
}

Binding *options_find(const Options *options, const char *name) {
    for (int64_t i = 0; i < options->count; i++)
        if (option_has_name(options->bindings[i].option, name))
            return &options->bindings[i];
    return NULL;
}

const Binding *options_find_rival(const Options *options, const Option *option) {
    for (int64_t i = 0; i < options->count; i++)
        if (name_position(option->name, options->bindings[i].option->rival) >= 0)
            return &options->bindings[i];
    return option->rival ? options_find(options, option->rival) : NULL;
}

void options_free(Options *options) {
    if (!options)
        return;
    for (int64_t i = 0; i < options->count; i++)
        free(options->bindings[i].items);
    free(options->bindings);
    ConfigFile *file = &options->config_file;
    json_t *tables[] = {file->settings, file->spellings,      file->lines,
                        file->launcher, file->other_commands, file->repeated};
    for (int i = 0; i < COUNT_OF(tables); i++)
        json_decref(tables[i]);
    pool_free(&options->strings);
    free(options->remarks);
    free((void *)options->faults);
    free(options);
}

const char *options_keep(Options *options, char *text) {
    return pool_keep(&options->strings, text);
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
        if (remark->text)
            (remark->kind == REMARK_WARNING ? log_warning : log_note)("%s", remark->text);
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

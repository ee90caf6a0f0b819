// Where the paths in options lead.
#include "base/files.h"
#include "base/inputs.h"
#include "base/memory.h"
#include "cli/options_internal.h"

#include <ctype.h>
#include <string.h>

// No shell has seen a config file, or the ~ of --cache=~/cache.
static char *from_home(const char *text) {
    const char *home = getenv("HOME");
    return home && !strncmp(text, "~/", 2) ? string_format("%s%s", home, text + 1) : NULL;
}

static char *with_slashes(const Options *options, const char *text) {
    char *name = string_copy(text);
    if (strchr(name, '\\') && !directory_has(options->config_directory, name))
        for (char *backslash = name; (backslash = strchr(backslash, '\\'));)
            *backslash = '/';
    return name;
}

static char *from_config(const Options *options, const char *name, PathUse use) {
    char *beside = path_join(options->config_directory, name);
    // Other programs start at the current folder, and their files often lie below it.
    bool is_elsewhere = options->is_foreign && use != PATH_TO_WRITE && path_exists(name);
    if (!(is_elsewhere || (use == PATH_MAY_BE_NAME && name[0] != '.')) || path_exists(beside))
        return beside;
    free(beside);
    return string_copy(name);
}

const char *options_config_path(Options *options, const char *text, PathUse use) {
    char *name = with_slashes(options, text), *path = from_home(name);
    if (!path)
        path = from_config(options, name, use);
    free(name);
    return options_keep(options, path);
}

bool options_resolve_path(Options *options, const Option *option, bool may_be_name, const char *text,
                          Origin origin, const char **path, Error *error) {
    if (origin != ORIGIN_CONFIG || !strcmp(text, "-")) {
        char *expanded = from_home(text);
        *path = options_keep(options, expanded ? expanded : string_copy(text));
        return true;
    }
    *path = options_config_path(options, text,
                                may_be_name         ? PATH_MAY_BE_NAME
                                : option->is_output ? PATH_TO_WRITE
                                                    : PATH_TO_READ);
    bool has_drive = isalpha((unsigned char)text[0]) && text[1] == ':' && (text[2] == '/' || text[2] == '\\');
    return !has_drive || path_exists(*path) ||
           fail_usage(error, "%s %.200s is a path on Windows; give the path on this machine", option->name,
                      text);
}

void options_add_inputs(const Options *options) {
    for (const Binding *binding = options->bindings; binding < options->bindings + options->count;
         binding++) {
        OptionKind kind = binding->option->kind;
        if (binding->option->is_output)
            continue;
        if (kind == OPTION_PATH || kind == OPTION_MODEL)
            inputs_add(*(const char **)binding->field);
        const StringList *list = kind == OPTION_PATHS || kind == OPTION_MODELS ? binding->field : NULL;
        for (int64_t i = 0; list && i < list->count; i++)
            inputs_add(list->items[i]);
    }
}

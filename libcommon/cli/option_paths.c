// Where the paths in options lead.
#include "base/files.h"
#include "cli/options_internal.h"

#include <ctype.h>

// No shell has seen a config file, or the ~ of --cache=~/cache.
static char *from_home(const char *text) {
    const char *home = getenv("HOME");
    return home && !strncmp(text, "~/", 2) ? string_format("%s%s", home, text + 1) : NULL;
}

const char *options_config_path(Options *options, const char *text, PathUse use) {
    AUTO_FREE char *name = string_copy(text);
    if (strchr(name, '\\') && !directory_has(options->config_directory, name))
        for (char *backslash = name; (backslash = strchr(backslash, '\\'));)
            *backslash = '/';
    char *expanded = from_home(name);
    if (expanded)
        return options_keep(options, expanded);
    const char *beside = options_keep(options, path_join(options->config_directory, name));
    // Other programs start at the current folder, and their files often lie below it.
    bool is_elsewhere = options->is_foreign && use != PATH_TO_WRITE && path_exists(name);
    bool may_stay = is_elsewhere || (use == PATH_MAY_BE_NAME && name[0] != '.');
    return may_stay && !path_exists(beside) ? options_keep(options, string_copy(name)) : beside;
}

bool options_resolve_path(Options *options, const Option *option, const char *text, Origin origin,
                          const char **path, Error *error) {
    if (origin != ORIGIN_CONFIG || options->is_config_alone || !strcmp(text, "-")) {
        char *expanded = options->is_config_alone ? NULL : from_home(text);
        *path = options_keep(options, expanded ? expanded : string_copy(text));
        return true;
    }
    bool may_be_name = option->kind == OPTION_MODEL || option->kind == OPTION_MODELS;
    *path = options_config_path(options, text,
                                may_be_name         ? PATH_MAY_BE_NAME
                                : option->is_output ? PATH_TO_WRITE
                                                    : PATH_TO_READ);
    bool has_drive = isalpha((unsigned char)text[0]) && text[1] == ':' && (text[2] == '/' || text[2] == '\\');
    return !has_drive || path_exists(*path) ||
           fail_usage(error, "%s %.200s is a path on Windows; give the path on this machine", option->name,
                      text);
}

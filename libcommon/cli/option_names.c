// Names that the tool's own tables lack: another tool's, or unknown.
#include "cli/options_internal.h"

// A tool with its own usage line takes subcommands as its positional arguments, and those are no setting.
static bool is_setting(const Tool *tool, const Option *option) {
    return !option->positional || !tool->usage;
}

static const Option *find_in_table(const Option *table, const char *name) {
    for (const Option *option = table; option && option->name; option++)
        if (option_has_name(option, name))
            return option;
    return NULL;
}

static const Option *find_in_tool(const Tool *tool, const char *name) {
    for (int group = 0; group < MAX_OPTION_GROUPS; group++) {
        const Option *option = find_in_table(tool->groups[group].options, name);
        if (option && is_setting(tool, option))
            return option;
    }
    return NULL;
}

OptionUse options_use_of(const Options *options, const char *name) {
    const Toolchain *toolchain = options->tool->toolchain;
    const Binding *binding = options_find(options, name);
    const Option *option = binding ? binding->option : NULL;
    for (int i = 0; !option && toolchain && toolchain->tools[i]; i++)
        option = find_in_tool(toolchain->tools[i], name);
    return !option ? USE_UNKNOWN : option->kind == OPTION_FLAG ? USE_SWITCH : USE_VALUE;
}

static void append_names(char **names, const Tool *tool, Origin origin) {
    for (int group = 0; group < MAX_OPTION_GROUPS; group++)
        for (const Option *option = tool->groups[group].options; option && option->name; option++)
            if (origin == ORIGIN_CONFIG ? is_setting(tool, option) : !option->positional)
                string_append(names, "|%s|%s", option->name,
                              option->aliases ? option->aliases : option->name);
}

static bool fail_unknown(const Options *options, const char *name, Origin origin, Error *error) {
    AUTO_FREE char *advice = options->foreign ? options->foreign->explain(options, name) : NULL;
    AUTO_FREE char *names = string_copy("help|version");
    append_names(&names, options->tool, ORIGIN_COMMAND_LINE);
    for (int i = 0; origin == ORIGIN_CONFIG && options->tool->toolchain->tools[i]; i++)
        append_names(&names, options->tool->toolchain->tools[i], origin);
    if (options->foreign_names)
        string_append(&names, "|%s", options->foreign_names);
    AUTO_FREE char *nearest = nearest_name(name, names);
    if (!advice)
        advice = nearest ? string_format("did you mean --%s?", nearest)
                         : string_format("see %s --help", options->tool->name);
    return fail_usage(error, "unknown option --%.100s; %s", name, advice);
}

bool options_check_other(const Options *options, const char *name, Origin origin, Error *error) {
    const Toolchain *toolchain = options->tool->toolchain;
    if (options_use_of(options, name) == USE_UNKNOWN)
        return fail_unknown(options, name, origin, error);
    if (origin == ORIGIN_CONFIG || find_in_table(toolchain->shared_options, name) ||
        name_position(name, toolchain->shared_names) >= 0)
        return true;
    AUTO_FREE char *owners = NULL;
    for (const Tool *const *tool = toolchain->tools; *tool; tool++)
        if (find_in_tool(*tool, name))
            string_join(&owners, " or ", (*tool)->name);
    return fail_usage(error, "--%s is not an option of %s; give it to %s", name, options->tool->name, owners);
}

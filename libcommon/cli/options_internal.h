// What the files behind options.h share, with each other and with a translator of config files.
#pragma once

#include "cli/toolchain.h"

// A later origin wins over an earlier one.
typedef enum { ORIGIN_DEFAULT, ORIGIN_INHERITED, ORIGIN_CONFIG, ORIGIN_COMMAND_LINE } Origin;

// An option, and its field in the tool's settings.
typedef struct {
    const Option *option;
    void *field;
    Origin origin;
    void *items;     // of a list; kept here too, since the tool may point the field elsewhere
    bool is_implied; // the value is a default of the program whose config file it is
    bool is_reported_unused;
} Binding;

typedef enum { REMARK_NOTE, REMARK_WARNING } RemarkKind;

typedef struct {
    RemarkKind kind;
    const char *text; // NULL once printed
} Remark;

struct Options {
    const Tool *tool;
    void *settings;
    bool ignores_unknown; // while an earlier stage checks the config file, having reported those itself
    Binding *bindings;
    int64_t count;
    Pool strings;                  // all that the settings and the fields here point to
    const ForeignOptions *foreign; // the toolchain's, or NULL
    ConfigFile config_file;        // as it was read, before translation; zeroed without one
    const char *config_directory;
    bool is_config_alone;      // see options_of_config_alone
    bool is_foreign;           // the config file is another program's
    const char *foreign_names; // "a|b|c": the names that it may hold besides ours; or NULL
    Remark *remarks;
    int64_t remark_count;
    const char **faults; // of the config file
    int64_t fault_count;
    bool want_help, want_manual, want_version;
};

// options.c

static inline bool option_is_list(const Option *option) {
    return option->kind >= OPTION_STRINGS;
}

bool option_has_name(const Option *option, const char *name); // or alias
// The tool's first option that has this name, or NULL.
Binding *options_find(const Options *options, const char *name);
const Binding *options_find_rival(const Options *options, const Option *option); // or NULL

// These take `text`, and free it with the options.
const char *options_keep(Options *options, char *text);
void options_remark(Options *options, RemarkKind kind, char *text);
#define options_warn(options, ...) options_remark(options, REMARK_WARNING, string_format(__VA_ARGS__))
#define fail_needs_value(name, error) \
    fail_usage(error, "--%.100s needs a value; write --%.100s=VALUE", name, name)

// option_paths.c

// PATH_MAY_BE_NAME is left alone unless it exists, since it may be a hub id or "latest".
typedef enum { PATH_TO_READ, PATH_TO_WRITE, PATH_MAY_BE_NAME } PathUse;

// Where a path that the config file gives is, from here.
const char *options_config_path(Options *options, const char *text, PathUse use);
bool options_resolve_path(Options *options, const Option *option, const char *text, Origin origin,
                          const char **path, Error *error);

// option_values.c

// With every field at its default. `*made` is to be freed even after a failure.
bool options_new(const Tool *tool, void *settings, Options **made, Error *error);

// Sets each binding of this name from text, unless a later origin has set it. A list drops
// what an earlier origin gave it, and then takes the text, which may be NULL for none.
bool options_assign(Options *options, const char *name, const char *text, Origin origin, Error *error);

// The same from a value of binding_to_json.
bool options_assign_json(Options *options, const Option *option, const json_t *value, Origin origin,
                         Error *error);
bool binding_is_at_default(const Binding *binding);
json_t *binding_to_json(const Binding *binding); // a new value; NULL if it is unset

// option_names.c

// How this tool or another takes the option.
typedef enum { USE_UNKNOWN, USE_SWITCH, USE_VALUE } OptionUse;
OptionUse options_use_of(const Options *options, const char *name);

// For a name that the tool's tables lack: succeeds if it is another tool's, and may be ignored.
bool options_check_other(const Options *options, const char *name, Origin origin, Error *error);

// option_config.c

bool options_read_config(Options *options, const char *path, Error *error);
// What the config file of `options` gives to `tool`, with no command line, and with paths as they are
// written. Values that it refuses stay at their defaults. The result owns its settings.
Options *options_of_config_alone(const Options *options, const Tool *tool);

// option_help.c

void options_print_help(const Options *options);
void options_print_manual(const Options *options); // as a man page

// What a tool knows beyond its own tables: the tools that share a config file with it, and how to read the
// config files of other programs. cli/ knows neither; commands/tools.c supplies both.
#pragma once

#include "cli/config_file.h"

// The options of other programs. Names may have hyphens or underscores.
typedef struct {
    // Whether one of them has this option. `settings` are those read so far from the same file, or NULL.
    bool (*has_option)(const json_t *settings, const char *name);
    // Whether its value is never used here.
    bool (*is_ignored)(const char *name);
    // Whether the settings, or the `script` that they are given to, belong to one of them.
    bool (*recognises)(const json_t *settings, const char *script);
    // Whether a document is one whose sections give its keys their meaning. take_nested then sets the file's
    // settings from it, by dotted paths.
    bool (*is_nested)(const json_t *root);
    bool (*take_nested)(ConfigFile *file, json_t *root, Error *error);
    // Fails for a JSON, TOML or YAML file that is something other than it seems. The file's settings are
    // `root`, flattened.
    bool (*check_document)(const ConfigFile *file, DocumentFormat format, const json_t *root, Error *error);
    // Rewrites the file's settings under our names, and fills in its `defaults` and `original_names`. Faults
    // go to options_fault.
    void (*translate)(Options *options, ConfigFile *file);
    // What to tell a user who gave this unknown option, as a new string; or NULL.
    char *(*explain)(const Options *options, const char *name);
    // Our spelling of a value, in lower case, of our `option`; or NULL.
    const char *(*spelling)(const char *option, const char *value);
} ForeignOptions;

struct Toolchain {
    // Each list ends with NULL. A config file may hold the options of any of `tools`.
    const Tool *const *tools;
    const Tool *first_stage;         // the one that lists the samples
    const Tool *const *later_stages; // see Tool.checks_later_stages
    // The options that a tool without them accepts and ignores on its command line too: a table, and "a|b|c".
    const Option *shared_options;
    const char *shared_names;
    const char *stray_path_advice; // for a path that a tool without positional arguments was given
    const ForeignOptions *foreign;
    // A dataset description's sizes, as a new object of dit-train's options for a plan. NULL after a failure.
    json_t *(*described_sizes)(const char *path, Error *error);
};

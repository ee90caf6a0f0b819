// A --config file as one flat table of settings, whatever its syntax. Nothing here knows what a setting
// means.
#pragma once

#include "base/document.h"
#include "base/pool.h"
#include "cli/options.h"

// The key of the arguments that are not flags.
#define CONFIG_SOURCES "sources"

enum { MAX_CONFIG_NAMES = 2000, MAX_CONFIG_VALUES = 1000000 };

typedef struct {
    const char *path;
    json_t *settings;       // in the file's order; names have underscores, and no leading hyphens
    json_t *spellings;      // each name as it is written
    json_t *lines;          // each name's line number, where the syntax gives one
    json_t *launcher;       // the flags and variables before `script`, as strings
    json_t *other_commands; // for each other script that a saved command runs, its flags as strings
    json_t *repeated;       // the set of names that lost a value to a later one
    const char *script;     // the Python script that a saved command runs, without its folder; or NULL

    // While it is translated (cli/toolchain.h), and otherwise NULL:
    json_t *defaults;       // those of the program that it was written for, by our names
    json_t *original_names; // for a name of ours, the one that the file has
} ConfigFile;

// config_file.c

// Takes `value`. An earlier one is replaced, unless `extends`: then both go into a list.
bool config_file_set(ConfigFile *file, const char *name, json_t *value, bool extends, Error *error);

typedef struct {
    char *text;
    int line;
    const char *unknown; // where in the file it has something that only a shell can work out; or NULL
} Argument;

typedef struct {
    Argument *items;
    int64_t count;
} ArgumentList;

static inline bool is_flag(const char *text) {
    return string_starts_with(text, "--");
}

// '=' or ':' if the line reads as "key = value" or "key: value"; otherwise 0.
char setting_separator(const char *line);

// config_arguments.c

// One argument a line, or a saved command. Messages start with the line. `options` tells which flags take a
// value, and gets the faults after which reading went on.
bool config_read_arguments(Options *options, char *text, ConfigFile *file, Error *error);

// config_shell.c

typedef struct {
    ArgumentList *items;
    int64_t count;
} CommandList;

// A script's commands, without their redirections. Variables are those that the text itself sets; nothing is
// run. `pool` owns the list and its words.
bool shell_split(const char *path, const char *text, Pool *pool, CommandList *commands, Error *error);
bool is_assignment(const char *word); // NAME=VALUE

// config_command.c

// Whether a line starts "accelerate launch", Python or their like.
bool is_saved_command(const char *text);
// The arguments of the training script, which `pool` owns. Fills in the script and its launcher.
bool saved_command_read(Options *options, const char *text, Pool *pool, ConfigFile *file,
                        ArgumentList *arguments, Error *error);

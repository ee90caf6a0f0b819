// A --config file as one flat table of settings, whatever its syntax. Nothing here knows what a setting
// means.
#pragma once

#include "base/document.h"
#include "cli/options.h"

// The key of the arguments that are not flags.
#define CONFIG_SOURCES "sources"

enum { MAX_CONFIG_NAMES = 2000, MAX_CONFIG_VALUES = 1000000 };

typedef struct {
    const char *path;
    json_t *settings;  // in the file's order; names have underscores, and no leading hyphens
    json_t *spellings; // each name as it is written
    json_t *lines;     // each name's line number, where the syntax gives one
    char *script;      // the Python script that a saved command runs, without its folder; or NULL
    json_t *launcher;  // the flags and variables before that script, as strings
    json_t *repeated;  // the set of names that lost a value to a later one
    bool is_not_text;  // it could not be decoded

    // While it is translated (cli/toolchain.h), and otherwise NULL:
    json_t *defaults;       // those of the program that it was written for, by our names
    json_t *original_names; // for a name of ours, the one that the file has
} ConfigFile;

// `options` tells which flags take a value, and gets the faults after which reading went on. Close the file
// after a failure too.
bool config_file_read(Options *options, const char *path, ConfigFile *file, Error *error);
void config_file_close(ConfigFile *file);

// For the readers of each syntax.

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

// '=' or ':' if the line reads as "key = value" or "key: value"; otherwise 0.
char setting_separator(const char *line);

// One argument a line, or a saved command. Messages start with the line.
bool config_read_arguments(Options *options, char *text, ConfigFile *file, Error *error);

// config_shell.c

typedef struct {
    ArgumentList *items;
    int64_t count;
    char *buffer; // holds all the words
} CommandList;

// A script's commands, without their redirections. Variables are those that the text itself sets; nothing is
// run. Free the list after a failure too.
bool shell_split(const char *path, const char *text, CommandList *commands, Error *error);
void command_list_free(CommandList *commands);
bool is_assignment(const char *word); // NAME=VALUE

// config_command.c

// Whether a line starts "accelerate launch", Python or their like.
bool is_saved_command(const char *text);
// The arguments of the training script, which last as long as `commands`. Fills in the script and its
// launcher.
bool saved_command_find(Options *options, const CommandList *commands, ConfigFile *file,
                        ArgumentList *arguments, Error *error);

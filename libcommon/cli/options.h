// One table of options gives a tool its parsing, defaults, --help, --config and resolved settings.
//
//     typedef struct { CommonOptions common; int64_t steps; StringList sources; } Settings;
//
//     static const Option own_options[] = {
//         {"max-train-steps", OPTION_INT, offsetof(Settings, steps), .initial = "1000", .min = 1,
//          .help = "steps to take"},
//         {"sources", OPTION_PATHS, offsetof(Settings, sources), .positional = true, .value_name = "SOURCE"},
//         {0}};
//
//     static const Tool tool = {
//         .name = "dit-example", .summary = "Does this.", .example = "dit-example photos/ --cache ./cache",
//         .groups = {{"Training", own_options, 0}, {"Common", common_options, offsetof(Settings, common)}}};
//
// cli/tool.h turns a Tool into a main, and cli/toolchain.h lets several tools share a config file.
#pragma once

#include "base/error.h"
#include "base/names.h"

#include <jansson.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char **items;
    int64_t count;
} StringList;

typedef struct {
    int64_t *items;
    int64_t count;
} IntList;

typedef struct {
    double *items;
    int64_t count;
} DoubleList;

// Each kind, and the type of its field. Lists come last.
typedef enum {
    OPTION_FLAG,    // bool: --flag, or --flag=true|false
    OPTION_INT,     // int64_t
    OPTION_DOUBLE,  // double, finite
    OPTION_SIZE,    // int64_t bytes: 8G, 900M, 1.5GiB
    OPTION_STRING,  // const char *
    OPTION_PATH,    // const char *, never empty: in a config file, it starts at that file's folder
    OPTION_MODEL,   // const char *: as a path if that exists, else left alone (a hub id, "latest")
    OPTION_CHOICE,  // const char *: one of `choices`
    OPTION_ENUM,    // an enum or int: the position in `choices`
    OPTION_STRINGS, // StringList: the flag is repeatable
    OPTION_PATHS,   // StringList: likewise; "-" is left alone
    OPTION_MODELS,  // StringList: likewise, each as OPTION_MODEL
    OPTION_INTS,    // IntList: 512,768 or repeated
    OPTION_DOUBLES, // DoubleList: 0.7,1 or repeated
} OptionKind;

// A table ends with {0}. Entries of one name in several groups all get the value; the first is shown.
typedef struct {
    const char *name; // with hyphens, and without the leading two
    OptionKind kind;
    size_t offset;          // of the field, in the group's struct
    const char *initial;    // the default, as a user would type it; with NULL the field is zero
    const char *help;       // a phrase, to which the default is added; NULL hides the option
    const char *value_name; // in --help: "DIR"; each kind has a fallback
    const char *aliases;    // "rank|network-dim"
    const char *choices;    // "auto|all|none"
    double min, max;        // inclusive, for numbers that are given; a max of 0 means no upper limit
    bool above_min;         // min itself is refused
    bool below_max;         // max itself is refused
    bool positional;        // a list that takes the arguments that are not flags; `name` is its config key
    bool is_output;         // a path that is written. Any other path is an input (base/inputs.h)
    // When the option has an effect, if not always; if it is given and has none, a warning says so. Spaces
    // separate clauses, which must all hold:
    //     use-ema                            is on, or is not 0 or empty
    //     optimizer=adamw|prodigy            has one of these values; a list counts as its first item
    //     !model-type=full                   the opposite
    //     shuffle-caption/enable-wildcard    either holds
    const char *needs;
    // An option that decides the same thing in another way, such as epochs for steps. One of the two names
    // the other.
    const char *rival;
    char *(*more_help)(void); // gives a new text that follows `help`, where that comes from a table
} Option;

typedef struct {
    const char *title; // a heading in --help
    const Option *options;
    size_t offset; // of the group's struct, in the tool's
} OptionGroup;

enum { MAX_OPTION_GROUPS = 16, MAX_THREADS = 4096 };

// A parsed command line. It owns the strings and lists in the tool's settings.
typedef struct Options Options;

typedef struct Toolchain Toolchain;

typedef struct {
    const char *name;    // "dit-train"
    const char *summary; // a sentence
    const char *example; // one or more command lines, with which --help opens
    const char *usage;   // what follows the name in the usage line; NULL derives it from the tables
    const char *notes;   // closes --help; or NULL
    // "a|b|c": the options that --help shows first, in this order.
    const char *everyday;
    OptionGroup groups[MAX_OPTION_GROUPS];
    const Toolchain *toolchain; // NULL for a program that stands alone, and reads no config file
    size_t settings_bytes;      // of the struct that the groups' offsets are in; for a toolchain's tools
    bool is_silent_when_idle;   // then it calls options_print_remarks itself, once it has work
    bool settles_options;       // it inherits or works out values, and then calls options_name_unused itself
    // Whether it also checks a config file for the toolchain's later stages, so that a fault is found before
    // hours of work. If the tool itself finds none, theirs are warnings: their command lines may override
    // them.
    bool checks_later_stages;
    // Gives options_fault what is wrong between options. Called to complete the list of a config file's
    // faults.
    void (*find_faults)(void *settings, Options *options);
} Tool;

typedef struct {
    const char *cache;         // --cache
    const char *config;        // --config, or NULL
    bool json;                 // --json
    bool quiet;                // --quiet
    int64_t threads;           // --threads, or 0
    bool overwrite;            // --overwrite
    const char *text_encoding; // --text-encoding, or NULL
} CommonOptions;

extern const Option common_options[];

// Sets every field that the tables name: the default, then --config, then the command line. A list on the
// command line replaces the config file's. Failures have STATUS_USAGE, but for a config file that is not
// text. With --help or --version nothing else is looked at. `*options` is to be freed even after a failure.
bool options_parse(const Tool *tool, int argc, char **argv, void *settings, Options **options, Error *error);
void options_free(Options *options); // accepts NULL

// Keeps the message as one of the config file's faults, and returns true so that reading goes on:
// `check(..., error) || options_fault(options, error)`. The parse then fails, and the tool prints them all.
bool options_fault(Options *options, const Error *error);

// Prints, once, the notes and warnings that came of reading the config file.
void options_print_remarks(const Options *options);

// Warns, once each, of the options that the user gave and whose `needs` do not hold now.
void options_name_unused(const Options *options);
// The same where their `needs` hold in none of `cases`, each of which has every option that those name.
void options_name_unused_in(const Options *options, const Options *const *cases, int64_t count);
// The same for one option, for a reason that no table can state: "--NAME has no effect WHY".
void options_unused(const Options *options, const char *name, const char *why);

// Sets each option that has not been given, nor its rival, from `settings`, which has the form of
// options_to_json. Keys that the tool lacks are ignored.
bool options_inherit(Options *options, const json_t *settings, Error *error);

// Whether the command line, the config file or options_inherit set it. `name` is in the tool's tables.
bool options_given(const Options *options, const char *name);
// Whether it was options_inherit that set it.
bool options_inherited(const Options *options, const char *name);
// Whether the command line itself set it. False for a name that the tool's tables lack.
bool options_typed(const Options *options, const char *name);

// A new string: the name with underscores for hyphens, as in a config file.
char *option_key(const char *name);

// The settings as they are now, as a new object that is valid for --config from any folder. Keys have
// underscores. Left out: --config, and options that have no default, were not given and are still zero.
json_t *options_to_json(const Options *options);

// "8G" or "900M", as for OPTION_SIZE.
bool parse_size(const char *text, int64_t *bytes);

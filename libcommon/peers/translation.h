// Translates the config file of another trainer (a "peer") into our options. translation.c applies the tables
// of peers/peer.h, and each trainer's hook does what a table cannot say. All edit one table of settings
// in place.
#pragma once

#include "base/files.h"
#include "base/json.h"
#include "base/words.h"
#include "cli/options_internal.h"
#include "model_files/source.h"
#include "peers/peer.h"

typedef struct {
    Options *options;
    Peer peer;
    const ConfigFile *file;
    const char *script_kind; // as from peer_script_kind
    json_t *settings;        // the file's
    json_t *typed;           // the command line's
    json_t *defaults;        // the peer's, by our names
    json_t *implied;         // those of its defaults that come from [values]
    char *unneeded;          // "a, b", or NULL
    const char *family;      // its row's name, such as "flux1"
    const char *variant;     // its name in the peer's table, or NULL
    bool is_family_known;    // it is more than the default
    bool is_full;            // a full fine-tune, not an adapter
} Translation;

// For ForeignOptions. Afterwards every name in the file's settings is ours or unknown, and its defaults are
// only those that apply.
void translate_config(Options *options, ConfigFile *file);
// value_maps.c

// Replaces each setting that has a [values] table with what its value means, and gives `apply_rule` those
// that the tables leave as they are.
void apply_value_maps(Translation *t, void (*apply_rule)(Translation *t, const char *key));
// If one of the table's kind_keys has a value that is refused, makes that the file's only fault.
bool refuse_other_kind(Translation *t);

// families.c: what the peer's table says of the model's family (see peers/peer.h).

// By what the file says, else by the model, else by an option or a script that only one family has.
const char *find_family(Translation *t);
const char *find_variant(Translation *t); // of t->family
// The model that the command line or the file names, which the caller closes; NULL if it cannot be opened.
ModelSource *open_named_model(Translation *t);
// An entry of the variant's table or else the family's, which is borrowed; or NULL.
const json_t *family_fact(const Translation *t, const char *key);
const char *family_text(const Translation *t, const char *key, const char *absent);
// Whether `value` is what the peer calls one of its listed families under `key`; or the model itself is of a
// family that is not listed, whose names are unknown.
bool is_family_name(const Translation *t, const char *key, const char *value);
// All those values, for a message: "a, b LAST c".
const char *list_family_names(Translation *t, const char *key, const char *last);
// The fault of a `key` that names some other family.
void refuse_family(Translation *t, const char *key, const char *value);

// translation_edits.c: for the peers' files. Keys have underscores, and texts last as long as the options.

const char *translation_format(Translation *t, const char *format, ...) __attribute__((format(printf, 2, 3)));
// A list's items are joined with commas. NULL for NULL and null.
const char *value_text(Translation *t, const json_t *value);
// Whether two texts are one number, or one word in any case.
bool same_value_text(const char *a, const char *b);

const char *setting_text(Translation *t, const char *key); // NULL if absent
bool setting_is_on(const Translation *t, const char *key);
// What the run will have: the command line's value, else the file's, else the peer's default, else "".
const char *setting_chosen(Translation *t, const char *key);

// These remove the key. An absent one gives NULL, false, or `*number` as it was.
const char *setting_take(Translation *t, const char *key);
bool setting_take_flag(Translation *t, const char *key);
void setting_take_number(Translation *t, const char *key, double *number);
// Removes it, and lists it among those that are not needed.
void setting_ignore(Translation *t, const char *key);
// Removes it. The tool that has `option` warns that it "has no effect WHY", unless it was typed too.
void setting_drop(Translation *t, const char *key, const char *option, const char *why);

// These warn if the file has a different value for the key that they set.

// Whether there was one to move.
bool setting_move(Translation *t, const char *from, const char *to);
void setting_put_text(Translation *t, const char *key, const char *text);
#define setting_put(t, key, ...) setting_put_text(t, key, translation_format(t, __VA_ARGS__))
// Without that warning, for a value that is worked out from the old one.
#define setting_rewrite(t, key, ...) (setting_take(t, key), setting_put(t, key, __VA_ARGS__))
// As the peer's default if `is_default`, which the run then prints; else as setting_put.
void setting_imply(Translation *t, bool is_default, const char *key, const char *value);

// Whether this tool has the option, and the command line leaves it to the file. What a tool has no use for
// is neither refused nor warned of.
bool translation_decides(const Translation *t, const char *option);
void translation_warn_text(Translation *t, const char *option, const char *text);
#define translation_warn(t, option, ...) translation_warn_text(t, option, translation_format(t, __VA_ARGS__))
// A warning in the tool that has `option`, whatever was typed. Tools are told apart by their options, so that
// a test can be several tools in one.
void translation_warn_in(Translation *t, const char *option, const char *text);
#define translation_warn_in_train(t, ...) \
    translation_warn_in(t, "model-type", translation_format(t, __VA_ARGS__))

// Keeps a fault of the file. Translation goes on, so that one run names them all.
void translation_fault_text(Translation *t, const char *text);
#define translation_fault(t, ...) translation_fault_text(t, translation_format(t, __VA_ARGS__))
// The fault that `what` cannot be ignored.
void translation_refuse(Translation *t, const char *what, const char *remedy);
// The same, of "key = value".
void translation_refuse_value(Translation *t, const char *key, const char *value, const char *remedy);

// hooks.c

// It runs after the table's rules and [values]. Unless it is a front end's, it starts with take_defaults.
typedef void Hook(Translation *t);
Hook *peer_hook(Peer peer); // or NULL

// Each trainer's hook.

void kohya_interpret(Translation *t);
void simpletuner_interpret(Translation *t);
void diffusers_interpret(Translation *t);
void xflux_interpret(Translation *t);
void ai_toolkit_interpret(Translation *t);

// onetrainer.c

// Refuses the file, with the commands that come nearest to it.
void onetrainer_answer(Translation *t);

// recipe.c: what several peers share.

// Each trainer starts with this. `seems_full` counts if neither the file nor the command line has a
// model_type.
void take_defaults(Translation *t, bool seems_full);
void add_defaults(Translation *t, const char *section);
// Reads a list of name=value from `key`, however it is quoted and separated, as a new object of arrays of
// strings.
json_t *take_keyword_arguments(Translation *t, const char *key);
void apply_optimizer_arguments(Translation *t, const char *key, json_t *arguments);
void take_8bit_adam(Translation *t);
// weighting_scheme, which is `absent` if the file lacks it.
void take_weighting_scheme(Translation *t, const char *absent);
// "0,1,5-8" or "none" as a pattern of --lora-target. NULL and "all" are every block.
const char *block_pattern(Translation *t, const char *key, const char *list);
// The resolutions are then a description's, and no other tool can check the cache against the file's.
void leave_resolution_to_dit_bucket(Translation *t);

// plan_stand_in.c

// With --plan, puts a built-in model in the place of one that is absent, drops other absent files, and does
// without a GPU that the file names.
void stand_in_for_plan(Translation *t);

// services.c: says how to upload the result and the metrics.

void describe_services(Translation *t);

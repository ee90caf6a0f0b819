// What other trainers call their options, from the tables in configs/peers/. To add a trainer, write its
// table and name it in common.toml's `trainers`. What a table cannot say goes into a hook (hooks.c).
//
//     title          for messages
//     markers        names, or "name=pattern", that show a file to be this trainer's
//     [scripts]      its programs = the FAMILY-TYPE that each trains, for what a saved command leaves open
//     cache_scripts  those that a saved script may run first; its hook reads ConfigFile.other_commands
//     ignores_launcher_precision  its own default for mixed_precision overrides accelerate's
//     based_on       a trainer whose table and hook it shares, but for markers and scripts. Its own
//                    rules win, and its [defaults], [families] and [values] are merged in
//     drops          dotted paths of that table that it does not share: "defaults.all.upscale families.sd3"
//     becomes        a trainer for which it is a front end. Its rules and its hook then give that trainer's
//                    names and not ours, and the result is translated as that trainer's file
//     nested_under   its file is a tree. Names are dotted paths, such as "train.lr", which start at this
//                    path where they lie below it. A path that has a rule keeps its whole value
//     kind_keys      names whose [values] say what kind of file it is. If one is refused, nothing else is
//     read is_answered    its file is refused, with the nearest [commands]; see onetrainer.toml [unset] a
//     value = the names, or wildcards, for which it means "not given", as "" and "None" do may_be_blank names
//     for which "" is a value [if_absent]    its name = the value that it has when the file gives none
//     [renamed]      its name = ours, where the meaning is the same
//     [values.NAME]  what each value of its NAME means; see below
//     interpreted    names that its hook deals with; one that is left over does nothing in that trainer
//                    either, and is not needed
//     [[refused]]    names that would change the trained weights, and the remedy
//     [[unused]]     names that would change some other output, `why` they do not, and the `tool` that
//                    warns of it, if that is not dit-train
//     not_needed     names that change nothing but speed, memory and rounding; or wildcards, which never
//                    match a name of ours
//     [defaults.X]   by our names. Later ones win: X is all, lora or full, FAMILY, FAMILY-TYPE, VARIANT,
//                    VARIANT-TYPE, or an optimizer
//     [families.FAMILY]   facts for the hook; `when`; `values` that go before the general ones; and the
//                         `builtin` model that --plan takes for an absent one, if not the family's first
//     [variants.VARIANT]  the same for some of a `family`'s models; these go before the family's
//
// FAMILY is the name of a row in models/family.h, and VARIANT is the table's own. A family needs no entry:
// without one, a file whose model is of that family gets the trainer's general defaults, and whatever it
// calls the family is accepted. The first entry whose `when` holds counts. One of its patterns must match, in
// any case. Besides the file's names it knows `script`, `model` as it is written, and the model's own
// `model_variant`.
//
//     when = { arch = "flux|flux_kontext", model = "*schnell*" }
//
//     [values.timestep_type]
//     decides = "timestep-sampling"  # refused only in a tool that has this, and only if it is not typed
//     if_absent = "sigmoid"          # what this value sets is then a default of the trainer
//     "sigmoid|logit" = { timestep_sampling = "sigmoid" }      # ours, or names that the hook reads
//     shift = { discrete_flow_shift = "{}", warning = "..." }  # {} is the value; dit-train warns
//     false = {}                     # any word for off, as true is any word or number for on
//     weighted = "set it to sigmoid" # refused, with this remedy
//     otherwise = true               # any other value: settings, a remedy, or true to leave it as it is,
//                                    # for the name's other rule if it has one. If absent, it is refused
//
// A refused or unused name is accepted if it is off, or has a value that `unless` lists as "a|b". Lists of
// names are split at white space. common.toml holds for every file, and has the spellings of values. The
// tables are loaded at first use, by one thread.
#pragma once

#include "cli/toolchain.h"

// What the option parser asks of this folder.
extern const ForeignOptions peer_options;

// For SimpleTuner's target_downsample_size, in a config file and in a backend alike.
#define DOWNSAMPLE_REMEDY \
    "each image is shrunk until it just covers its bucket; remove it and maximum_image_size"

// From 1, a position in common.toml's `trainers`.
typedef int Peer;
enum { PEER_NONE };

Peer peer_end(void); // follows the last
// By its table's name, such as "kohya"; PEER_NONE for any other text, and NULL.
Peer peer_named(const char *name);
// Whether it has that table, or one that is based on it.
bool peer_is(Peer peer, const char *name);

// By the settings, or failing that by `script`, which may be NULL.
Peer peer_recognise(const json_t *settings, const char *script);
const char *peer_title(Peer peer);
// "FAMILY-lora" or "FAMILY-full" for one of the peer's own scripts, and otherwise "".
const char *peer_script_kind(Peer peer, const char *script);

typedef enum {
    RULE_NONE,
    RULE_RENAMED,
    RULE_INTERPRETED,
    RULE_REFUSED,
    RULE_UNUSED,
    RULE_NOT_NEEDED,
    RULE_MAPPED // it has [values], and no other rule
} PeerRuleKind;

typedef struct {
    PeerRuleKind kind;
    const char *text;       // our name, the remedy, or why it is unused
    const char *unless;     // or NULL
    const char *warns_with; // for an unused one: the tool that has this option warns of it
} PeerRule;

// Names have underscores. `is_ours` says that one of our tools has an option of this name, which no
// wildcard matches.
PeerRule peer_rule(Peer peer, const char *name, bool is_ours);
// The first that has a rule for the name, or PEER_NONE. Front ends and nested files have no flags, and are
// passed over.
Peer peer_that_knows(const char *name, bool is_ours);
// A new string "a|b|c" of the names that have rules.
char *peer_names(Peer peer);

// Whether any of its [values] tables is for this name.
bool peer_maps_values(Peer peer, const char *name);
// Whether a list of names and wildcards, which may be NULL, has this one.
bool peer_list_has(const char *list, const char *name);

// These are borrowed, or NULL.
json_t *peer_section(Peer peer, const char *name);
json_t *peer_defaults(Peer peer, const char *section);

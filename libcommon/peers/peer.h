// What other trainers call their options, from the tables in configs/peers/. A table has:
//
//     title          for messages
//     markers        names that show a file to be this trainer's
//     [scripts]      its programs = the FAMILY-TYPE that each trains, for what a saved command leaves open
//     [renamed]      its name = ours, where the meaning is the same
//     interpreted    names that its C file deals with; one that is left over does nothing in that
//                    trainer either, and is not needed
//     [[refused]]    names that would change the trained weights, and the remedy
//     [[unused]]     names that would change some other output, `why` they do not, and the `tool` that
//                    warns of it, if that is not dit-train
//     not_needed     names that change nothing but speed, memory and rounding; or wildcards, which never
//                    match a name of ours
//     [defaults.X]   by our names, where X is all, lora, full, FAMILY, FAMILY-TYPE or an optimizer
//     [families.FAMILY]  what it calls a family, and how it treats it; each table explains its own keys
//
// FAMILY is the name of a row in models/family.h. A family needs no entry: without one, a file whose model is
// of that family gets the trainer's general defaults, and whatever it calls the family is accepted,
// unless common.toml has it among its unread_families. A refused
// or unused name is accepted if it is off, or has a value that `unless` lists as "a|b". Lists of names are
// split at white space. common.toml holds for every file, and has the spellings of values. The tables are
// loaded at first use, by one thread.
#pragma once

#include "cli/toolchain.h"

// What the option parser asks of this folder.
extern const ForeignOptions peer_options;

// For SimpleTuner's target_downsample_size, in a config file and in a backend alike.
#define DOWNSAMPLE_REMEDY \
    "each image is shrunk until it just covers its bucket; remove it and maximum_image_size"

// In the order in which their markers are tried.
typedef enum { PEER_NONE, PEER_SIMPLETUNER, PEER_KOHYA, PEER_XFLUX, PEER_DIFFUSERS, PEER_COUNT } Peer;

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
    RULE_NOT_NEEDED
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
// The first that has a rule for the name, or PEER_NONE.
Peer peer_that_knows(const char *name, bool is_ours);
// A new string "a|b|c" of the names that have rules.
char *peer_names(Peer peer);

// These are borrowed, or NULL.
json_t *peer_section(Peer peer, const char *name);
json_t *peer_defaults(Peer peer, const char *section);

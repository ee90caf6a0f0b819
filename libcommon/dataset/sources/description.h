// Other trainers' dataset descriptions, put in the words of subset.h: kohya's dataset TOML, and SimpleTuner's
// multidatabackend.json.
#pragma once

#include "base/error.h"

#include <jansson.h>

// Keys are option names, and paths are as the file has them.
typedef struct {
    const char *peer;
    json_t *subsets;     // an array of objects with "name", for messages, and "settings"
    json_t *defaults;    // the peer's, where they differ from ours
    const char *balance; // the peer's --reg-balance
    json_t *training;    // options of dit-train
    json_t *unneeded;    // a set of the peer's keys that were passed over
    json_t *warnings;    // an array of strings
    const char *entry;   // the name of the one being read, or NULL
    json_t *faults;      // each message, with its first entry's name
    ExitStatus status;   // of the first fault
} Description;

// Whether a loaded document has the outline of either.
bool is_description(const json_t *root);

// The message names every fault, with its entry and key, but not the file. Free the description after a
// failure too.
bool description_read(const json_t *root, Description *description, Error *error);
void description_free(Description *description);

// For the two readers.

typedef enum {
    KEY_RENAMED,  // `meaning` is our option
    KEY_OWN,      // the reader deals with it
    KEY_SWITCH,   // likewise, and it is true or false
    KEY_UNNEEDED, // it changes nothing but speed and the peer's own caches
    KEY_UNUSED,   // unless it is off, a warning says that it has no effect; `meaning` says why
    KEY_REFUSED,  // unless it is off; `meaning` says what to do instead
} KeyKind;

// A table ends with {0}.
typedef struct {
    const char *names; // "a|b"
    KeyKind kind;
    const char *meaning;
} PeerKey;

// Keeps the message as a fault of the present entry, so that reading can go on.
void description_fault(Description *description, const Error *error);
// Lists the key as not needed, if the entry has it.
void description_pass_over(Description *description, const json_t *entry, const char *key);
// Once for each text.
void description_warn(Description *description, const char *text);

// Checks every key of `entry`, and puts the renamed ones in `settings`.
void description_take_keys(Description *description, const PeerKey *keys, json_t *entry, json_t *settings);
// Sets one of our options, for the peer's `key`, and checks the value, which it takes.
bool description_set(json_t *settings, const char *key, const char *option, json_t *value, Error *error);

// People write numbers and booleans in quotes too. An absent key leaves `*number` as it was.
bool description_number(const json_t *entry, const char *key, double *number, Error *error);
bool description_is_on(const json_t *entry, const char *key);

bool description_read_kohya(const json_t *root, Description *description, Error *error);
bool description_read_simpletuner(const json_t *root, Description *description, Error *error);

// What the readers of kohya's and SimpleTuner's descriptions share: tables of keys, values, and faults.
#pragma once

#include "dataset/sources/description.h"

typedef enum {
    KEY_SAME,     // our option has the same name
    KEY_RENAMED,  // `meaning` is our option
    KEY_CUSTOM,   // the reader deals with it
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
} DescriptionKey;

// `remedy` says what to do instead.
#define fail_refused(error, key, remedy) \
    fail_usage(error, "%s is not supported, and ignoring it would change the result; %s", key, remedy)

// Keeps the message as a fault of the present entry, so that reading can go on.
void description_fault(Description *description, const Error *error);
// Lists the key as not needed, if the entry has it.
void description_mark_unneeded(Description *description, const json_t *entry, const char *key);
// Once for each text.
void description_warn(Description *description, const char *text);

// Checks every key of `entry`, and puts the renamed ones in `settings`.
void description_take_keys(Description *description, const DescriptionKey *keys, json_t *entry,
                           json_t *settings);
// Sets one of our options, for the peer's `key`, and checks the value, which it takes.
bool description_set(json_t *settings, const char *key, const char *option, json_t *value, Error *error);

// People write numbers and booleans in quotes too. An absent key leaves `*number` as it was.
bool description_number(const json_t *entry, const char *key, double *number, Error *error);
bool description_is_on(const json_t *entry, const char *key);

// The readers, among which description.c chooses.
bool description_read_kohya(const json_t *root, Description *description, Error *error);
bool description_read_simpletuner(const json_t *root, Description *description, Error *error);

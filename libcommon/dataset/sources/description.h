// Other trainers' dataset descriptions, translated to the options of subset.h: kohya's dataset TOML, and SimpleTuner's
// multidatabackend.json.
#pragma once

#include "base/error.h"

#include <jansson.h>

// Keys are option names, and paths are as the file has them.
typedef struct {
    const char *peer; // the other trainer's name
    json_t *subsets;     // an array of objects with "name", for messages, and "settings"
    json_t *defaults;    // the peer's, where they differ from ours
    const char *balance; // the peer's --reg-balance
    json_t *training;    // options of dit-train
    json_t *unneeded;    // a set of the peer's keys that are not needed here
    json_t *warnings;    // an array of strings
    const char *entry;   // the name of the one being read, or NULL
    json_t *faults;      // each message, with its first entry's name
    ExitStatus status;   // of the first fault
} Description;

// Whether a loaded document has the top-level structure of either.
bool is_description(const json_t *root);

// The message names every fault, with its entry and key, but not the file. Free the description after a
// failure too.
bool description_read(const json_t *root, Description *description, Error *error);
void description_free(Description *description);


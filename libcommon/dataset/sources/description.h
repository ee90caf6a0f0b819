// Other trainers' dataset descriptions, translated to the options of subset.h: kohya's and musubi-tuner's
// dataset TOML, SimpleTuner's multidatabackend.json, and the datasets of an ai-toolkit config.
#pragma once

#include "base/error.h"

#include <jansson.h>

// Keys are option names, and paths are as the file has them.
typedef struct {
    const char *peer;    // the other trainer's name
    json_t *subsets;     // an array of objects with "name", for messages, and "settings"
    json_t *defaults;    // the peer's, where they differ from ours
    const char *balance; // the peer's --reg-balance
    json_t *training;    // options of dit-train
    json_t *unneeded;    // a set of the peer's keys that are not needed here
    json_t *warnings;    // a set of messages
    const char *entry;   // the name of the one being read, or NULL
    json_t *faults;      // each message, with its first entry's name
    ExitStatus status;   // of the first fault
} Description;

// A document that has the structure of none is no failure, and leaves `peer` NULL. A failure's message
// names every fault, with its entry and key. Free the description after a failure too.
bool description_load(const char *path, Description *description, Error *error);
void description_free(Description *description);

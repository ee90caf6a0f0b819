// A target's entry in the index of results, which is valid for as long as its weights stay the same.
#pragma once

#include "report/results_index.h"
#include "validate/targets.h"

// Gives the entry, which the index owns, and the hash of the target's weights: zero for the base model. If
// the weights have changed, the entry is a new, empty one.
bool target_entry_find(ResultsIndex *index, const Target *target, const Family *family, json_t **entry,
                       Hash *identity, Error *error);

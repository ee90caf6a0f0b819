// The options that the cache stores beside a sample list: for dit-train, and for a later --append.
#pragma once

#include "cache-format/cache.h"
#include "dataset/sources/subset_list.h"

// Gives the options that were not given the resolutions, bucket rules and trigger word of the list in
// `folder`, if there is one.
bool stored_options_inherit(const char *folder, Options *options, Error *error);

// Stores the trigger word, the bucket rules, and the dit-train options that descriptions set.
bool stored_options_save(Cache *cache, const SubsetList *subsets, bool append, Error *error);

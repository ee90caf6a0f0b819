// What the cache keeps beside a sample list: for dit-train, and for a later --append.
#pragma once

#include "cache-format/cache.h"
#include "dataset/sources/subset_list.h"

// Gives the options that were not given the resolutions, bucket rules and trigger word of the list in
// `folder`, if there is one.
bool list_settings_inherit(const char *folder, Options *options, Error *error);

bool list_settings_store(Cache *cache, const SubsetList *subsets, bool append, Error *error);

// What config files said to dit-bucket when a sample list was made. With it, a later tool can tell that its
// own --config asks for other samples than the cache has. The command line has no part in this.
#pragma once

#include "cache-format/cache.h"
#include "cli/options.h"

// For dit-bucket, once its list is stored. `extended` is the id of the list that it appended to, or NULL.
bool config_record_save(Cache *cache, const Options *options, const Hash *extended, Error *error);

// Fails with STATUS_USAGE, or warns if `is_plan`, where the tool's --config differs from each one that made
// the list in `folder`. Passes without a config or a record, and leaves a faulty cache for the tool to
// report.
bool config_record_check(const char *folder, const Options *options, bool is_plan, Error *error);

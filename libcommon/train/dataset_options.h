// The options of dit-train that a dataset description sets, such as kohya's batch_size. They come through the
// cache.
#pragma once

#include "cache-format/cache.h"
#include "train/options.h"

// They win over the config file, as in kohya, but not over the command line or a resumed run. Fails if
// other flags then contradict them.
bool dataset_options_apply(TrainOptions *options, const Cache *cache, const Options *parsed, Error *error);

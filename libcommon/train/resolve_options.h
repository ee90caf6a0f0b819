// Works out the options that depend on the model, the data or the starting adapter. After that they do not
// change.
#pragma once

#include "adapters/files/read.h"
#include "train/data.h"

// Takes those that a dataset description sets, such as kohya's batch_size. They win over the config file, as
// in kohya, but not over the command line or a resumed run. Fails if other flags then contradict them.
bool resolve_options_from_dataset(TrainOptions *options, const Cache *cache, Error *error);

// Takes the rank, the layers and the kind from --init-lora. Fails if a flag contradicts it.
bool resolve_options_from_adapter(TrainOptions *options, AdapterFile *initial, Error *error);

// Fills in the defaults, turns epochs into steps, and names the options that have no effect.
bool resolve_options(TrainOptions *options, const TrainData *data, Error *error);

// Works out the options that depend on the model, the data or the starting adapter. After that they do not
// change.
#pragma once

#include "adapters/files/read.h"
#include "train/data.h"

// Takes the rank, the layers and the kind from --init-lora. Fails if a flag contradicts it.
bool resolve_options_from_adapter(TrainOptions *options, const Options *parsed, AdapterFile *initial,
                                  Error *error);

// Fills in the defaults, turns epochs into steps, and names the options that have no effect.
void resolve_options(TrainOptions *options, const Options *parsed, const TrainData *data);

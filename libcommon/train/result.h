// What a run makes, as files: an adapter or a model folder, and beside it the same for the EMA.
#pragma once

#include "train/trainer.h"

// Of one set of weights.
int64_t result_bytes(const Trainer *trainer);

// The adapter alone, to this path.
bool result_save_adapter(const Trainer *trainer, const char *path, Error *error);

// A checkpoint of the trainer as it is now, with the result's files in it.
bool result_save_checkpoint(const Trainer *trainer, json_t *settings, Error *error);
// Its size.
int64_t result_checkpoint_bytes(const Trainer *trainer);

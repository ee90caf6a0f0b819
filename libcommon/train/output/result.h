// What a run makes, as files: an adapter or a model folder, and beside it the same for the EMA.
#pragma once

#include "train/trainer.h"

// 2 if there is an EMA, else 1.
int result_count(const Trainer *trainer);
// Of result number `result`, in a checkpoint and in the run's folder.
const char *result_name(const Trainer *trainer, int result);
DType result_type(const Trainer *trainer);
AdapterLayout result_layout(const Trainer *trainer); // of an adapter
// Of one set of weights.
int64_t result_bytes(const Trainer *trainer);

// The adapter alone, to this path; another one that is there is set aside. `settings` are the run's.
bool result_save_adapter(const Trainer *trainer, const json_t *settings, const char *path, Error *error);

// A checkpoint of the trainer as it is now, with the result's files in it. `adapter` is where this step's
// adapter has been saved, which is copied; NULL in a full fine-tune.
bool result_save_checkpoint(const Trainer *trainer, json_t *settings, const char *adapter, Error *error);
// Its size.
int64_t result_checkpoint_bytes(const Trainer *trainer);

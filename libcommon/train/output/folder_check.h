// Refuses, before the first step, a run that would write over an input, or over what dit did not write.
// train/output/export.h does the same for the results.
#pragma once

#include "train/trainer.h"

// The folder itself, and the files that describe a run. It needs no lock.
bool folder_check(const Trainer *trainer, Error *error);

// The checkpoints and adapters that the steps after `steps_done` will add. `name` is the adapters'.
bool folder_check_saves(const Trainer *trainer, const char *name, int64_t steps_done, Error *error);

// Puts checkpoints into a run's folder and takes them out again. Files that a user has put into one stay.
#pragma once

#include "base/error.h"

#include <stdint.h>

// Whether the step's name is free, or is that of a checkpoint of dit's.
bool checkpoint_can_save(const char *run_folder, int64_t step);
// Renames the folder at run_partial_path to the step's name, in the place of any checkpoint of dit's.
bool checkpoint_commit(const char *run_folder, int64_t step, Error *error);

// Removes all but the newest `keep` of those up to `step`. The run saved or resumed at `previous`, and then
// at `step`: any between the two was passed over as damaged, and goes too. One that holds an input stays.
bool checkpoint_prune(const char *run_folder, int64_t previous, int64_t step, int64_t keep, Error *error);
// The most checkpoints that the folder will hold beyond those up to `step`, if `saves` more are each saved
// and then pruned to `keep`; 0 keeps all.
int64_t checkpoint_growth(const char *run_folder, int64_t step, int64_t saves, int64_t keep);

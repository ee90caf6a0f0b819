// Puts checkpoints into a run's folder and takes them out again. Files that a user has put into one stay.
#pragma once

#include "base/error.h"

#include <stdint.h>

// Whether the step's name is free, or is that of a checkpoint of dit's.
bool checkpoint_can_save(const char *run_folder, int64_t step);
// Renames the folder at run_partial_path to the step's name, replacing any checkpoint of dit's.
bool checkpoint_commit(const char *run_folder, int64_t step, Error *error);

// Removes all but the newest `keep` checkpoints up to `step`. `previous` is where the run last saved or
// resumed. Any checkpoint between the two was skipped as damaged, and goes too. One that holds an input
// stays.
bool checkpoint_prune(const char *run_folder, int64_t previous, int64_t step, int64_t keep, Error *error);
// For the disk estimate: by how many checkpoints the folder grows at its peak, if the run saves `saves` more
// after `step` and prunes to `keep` after each. A `keep` of 0 keeps all.
int64_t checkpoint_growth(const char *run_folder, int64_t step, int64_t saves, int64_t keep);

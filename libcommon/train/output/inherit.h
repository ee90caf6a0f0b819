// With --resume-from-checkpoint latest or a folder, the options that are not given again come from the run.
// Those that describe the machine or the job do not, so that a run can move.
#pragma once

#include "train/options.h"

// Every rank calls it, and rank 0 reads the run.
bool inherit_run_options(const TrainOptions *options, Options *parsed, Error *error);

// What a later resume will inherit, as a new object. Call it before defaults are worked out.
json_t *inheritable_options(const Options *parsed);
// Copies the options for the result's layout, type, name and metadata from `now` to `stored`, which may be
// NULL. With `drops_absent`, those that `now` lacks are removed.
void inheritable_update_format(json_t *stored, const json_t *now, bool drops_absent);
// A new object without the paths, for a checkpoint, which people pass on.
json_t *inheritable_without_paths(const json_t *inheritable);

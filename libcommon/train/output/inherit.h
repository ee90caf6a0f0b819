// With --resume-from-checkpoint latest or a folder, the options that are not given again come from the run.
// Those that describe the machine or the job do not, so that a run can move.
#pragma once

#include "checkpoint/manifest.h"
#include "train/options.h"

// Every rank calls it, and rank 0 reads the run.
bool inherit_run_options(const TrainOptions *options, Options *parsed, Error *error);

// What a later resume will inherit, as a new object. Call it before defaults are worked out.
json_t *inheritable_options(const Options *parsed);
// After a finished run has been exported again, notes the result's layout, type, name and metadata in
// run.json, so that a later resume keeps them. If a file has changed, those that `now` lacks are removed.
bool inheritable_record_format(const json_t *now, const Manifest *manifest, Error *error);
// A new object without the paths, for a checkpoint, which people pass on.
json_t *inheritable_without_paths(const json_t *inheritable);

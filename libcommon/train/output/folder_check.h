// Refuses, before the first step, a run that would write over an input or over what dit did not write, or
// that would fill the disk. train/output/export.h checks the final results.
#pragma once

#include "cache-format/samples.h"
#include "train/model.h"

// The folder itself, and the files that describe a run. It needs no lock.
bool folder_check(const TrainModel *model, const SampleList *samples, Error *error);

// The checkpoints and adapters that the steps after `steps_done` will add.
bool folder_check_saves(const TrainOptions *options, int64_t steps_done, Error *error);

// The most by which the folder will grow after `steps_done`, and whether the disk has that much free.
int64_t folder_bytes_to_write(const TrainModel *model, int64_t steps_done);
bool folder_check_disk(const TrainModel *model, int64_t steps_done, Error *error);

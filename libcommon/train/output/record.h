// Writes the files in which a run describes itself, above all run.json, which a resume reads, and
// config.json, which repeats the run when given as --config.
#pragma once

#include "checkpoint/manifest.h"
#include "checkpoint/run_images.h"
#include "train/model.h"

typedef struct {
    json_t *settings;    // train/output/settings.h
    json_t *inheritable; // train/output/inherit.h
    RunImages images;
} RunRecord;

// Also saves the list of images and the manifest, and makes the folder for adapters.
bool record_write(const RunRecord *record, const TrainModel *model, Manifest *manifest, Error *error);

// After a finished run has been exported again, notes its new format in run.json, so that a later resume
// keeps it.
bool record_new_format(const RunRecord *record, const Manifest *manifest, Error *error);

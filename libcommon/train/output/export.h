// Writes what a finished run puts at the top of its folder: the results of its last checkpoint, a model card,
// and for --save-format single-file the whole model as NAME.safetensors. It replaces only files that dit
// wrote.
#pragma once

#include "checkpoint/manifest.h"
#include "train/output/result.h"

typedef struct {
    const TrainModel *model;
    Manifest *manifest;
    // The rest is for export_write.
    int64_t step;
    const char *checkpoint;   // of that step; NULL if it is gone and only the result is left
    const Checkpoint *opened; // the same one, if the run was found with no step left to take; else NULL
    bool was_exported;        // the run had finished at this step before
} Export;

// Before the first step: refuses what could not be written at the end, and says which programs will not load
// the result.
bool export_check(const Export *export, bool has_steps_left, Error *error);

int64_t export_single_file_bytes(const TrainModel *model);

// Writes what is missing or out of date, and names the result.
bool export_write(const Export *export, Error *error);

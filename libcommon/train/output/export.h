// What a finished run puts at the top of its folder: the result of its last checkpoint, a model card, and for
// --save-format single-file the whole model as NAME.safetensors. It replaces only files that dit wrote.
#pragma once

#include "checkpoint/manifest.h"
#include "train/trainer.h"

typedef struct {
    const Trainer *trainer;
    const char *name; // of the adapters
    Manifest *manifest;
    const char *checkpoint;   // the newest whole one, or NULL
    const Checkpoint *opened; // the same one if the run is found finished, and only then
    bool was_delivered;       // the run had finished at this step already
} Export;

// Before the first step: finds which files are dit's, refuses what could not be written at the end, and says
// what will not load where.
bool export_check(const Export *delivery, bool has_steps_left, Error *error);

int64_t export_bytes(const Trainer *trainer);

// Writes what is missing or out of date, and names the result. Without a checkpoint, the result is there
// already.
bool export_write(const Export *delivery, Error *error);

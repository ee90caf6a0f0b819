// Saves and loads a checkpoint: a folder with everything that a resume needs. It appears atomically, and its
// files have checksums. docs/reference/formats.md gives the format.
#pragma once

#include "base/json.h"
#include "checkpoint/run_images.h"
#include "engine/runtime.h"

enum { CHECKPOINT_FORMAT_VERSION = 1 };

// The side state that only a run in fp16 has.
#define CHECKPOINT_LOSS_SCALE "loss_scale"

// How far a run has got. With the seed, the first three decide every random value that is still to come.
typedef struct {
    int64_t step;    // steps done
    int64_t samples; // samples taken from the stream
    int64_t updates; // steps that were not skipped
    int64_t skipped_in_a_row;
} RunPosition;

typedef struct {
    Runtime *runtime;
    RunPosition at;
    json_t *settings; // all that decides the result; a resume compares them
    json_t *options;  // those that the user gave; a resume inherits them
    const RunImages *images;

    // Writes the step's result: files, or folders of files. It may add a file's hash to `checksums`, under
    // its path within the folder; the other files are read back for theirs.
    bool (*write_results)(const void *context, const char *folder, json_t *checksums, Error *error);
    const void *context;
    const char *weights_file; // one of those files, if it holds the parameters exactly; else NULL
} CheckpointContents;

// Writes it under a hidden name, syncs it, and renames it to checkpoint-STEP in the run's folder.
bool checkpoint_save(const char *run_folder, const CheckpointContents *contents, Error *error);
// The size of the parameters and the optimizer's state, without the results.
int64_t checkpoint_state_bytes(const Parameters *parameters);

typedef struct {
    char *path;
    RunPosition at;
    JsonFile record;
    const json_t *settings;
    TensorFiles *state;
    TensorFiles *weights; // NULL if the parameters are in the state
} Checkpoint;

// Verifies the checksums. A newer format is a usage error. Close it even after a failure.
bool checkpoint_open(const char *path, Checkpoint *checkpoint, Error *error);
void checkpoint_close(Checkpoint *checkpoint); // accepts a zeroed one

// Fills the parameters and the optimizer's state of a started runtime.
bool checkpoint_restore(const Checkpoint *checkpoint, Runtime *runtime, Error *error);

// A trained tensor, or its average, as the state holds it; NULL if it does not.
const TensorInfo *checkpoint_find_parameter(const Checkpoint *checkpoint, const char *name, bool averaged);

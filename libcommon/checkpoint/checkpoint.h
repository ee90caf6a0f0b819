// Writes and reads a checkpoint: a folder with everything that a resume needs, whose files have checksums.
// checkpoint_folder.h puts it in place atomically. docs/reference/formats.md gives the format.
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
    const char *weights_file; // one of the results, if it holds the parameters exactly; else NULL
} CheckpointContents;

// The first and the last part of a checkpoint; the step's results are written between them. `checksums` has
// the hashes that are known already, by path within the folder; the other files are read back for theirs.
bool checkpoint_write_state(const char *folder, const CheckpointContents *contents, json_t *checksums,
                            Error *error);
bool checkpoint_write_record(const char *folder, const CheckpointContents *contents, json_t *checksums,
                             Error *error);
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

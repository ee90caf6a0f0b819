// Decides what a run does about what its output folder already holds. It changes nothing.
#pragma once

#include "train/trainer.h"

// What decides the result: the recipe, and the identities of model, data and starting adapter.
bool resume_settings(const Trainer *trainer, const Options *parsed, json_t **settings, Error *error);
// Adds the hash of every byte of the transformer, unless it is there. That may take a read of the model, so a
// new run leaves it until it is known to fit.
bool resume_add_model_content(const Trainer *t, json_t *settings, Error *error);

#define MODEL_CONTENT_KEY "transformer's weights"

typedef struct {
    Checkpoint checkpoint; // to go on from; its path is NULL if there is none
    int64_t step;          // that the folder's run has reached: the checkpoint's, or a finished run's
    int64_t micro_batch;   // samples in the checkpoint's passes, or 0
    bool diverges;         // whether what the folder holds past that step came from other settings
} Resume;

// Fails with a usage error if the folder holds a run that this one would spoil. Close the checkpoint even
// then.
bool resume_find(const Trainer *trainer, const Options *parsed, json_t *settings, Resume *resume,
                 Error *error);

// Adds, for a later resume to keep, the size that the planner chose and the adapter that the run began with.
void resume_complete_settings(json_t *settings, const Trainer *trainer, const Resume *resume);

// What run.json holds. The caller releases it.
json_t *resume_record(const Trainer *trainer, json_t *settings);

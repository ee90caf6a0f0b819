// Decides what a run does about what its output folder already holds. It changes nothing.
#pragma once

#include "train/trainer.h"

// What decides the result: the recipe, and the identities of model, data and starting adapter.
bool resume_settings(const Trainer *trainer, const Options *parsed, json_t **settings, Error *error);

// Opens the checkpoint to go on from; its path stays NULL if the run starts at step 1. Fails with a usage
// error if the folder holds a run that this one would spoil.
bool resume_find(const TrainOptions *options, json_t *settings, Checkpoint *checkpoint, Error *error);

// The four jobs of dit-train: a run, --plan, --benchmark and --dump-step.
#pragma once

#include "train/trainer.h"

// Does the one that the options ask for. `parsed` is what filled them.
bool train_main(TrainOptions *options, Options *parsed, Error *error);

// Each takes an open trainer.
bool train_run(Trainer *trainer, Error *error);
bool train_dump_step(Trainer *trainer, Error *error);
bool train_benchmark(Trainer *trainer, Error *error);

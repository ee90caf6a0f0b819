// The trainer's graphs: a forward and backward pass for each shape of micro-batch, and the update.
#pragma once

#include "train/trainer.h"

// Sets the trainer's adapter, passes, window and update. Fails if --lora-target does not suit the model.
bool passes_build(Trainer *trainer, Error *error);

const Graph *passes_find(const Trainer *trainer, int bucket, int64_t batch);
// A whole batch of the largest bucket.
const Graph *passes_largest(const Trainer *trainer);

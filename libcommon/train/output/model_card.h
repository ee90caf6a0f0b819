// A README.md beside the result, in the form that the Hugging Face hub shows.
#pragma once

#include "checkpoint/manifest.h"
#include "train/trainer.h"

// `metadata` is the result's, and `single_file` the name of the whole model's file, or NULL. A README.md that
// is not as a run wrote it stays, and the card is then model-card.md.
bool model_card_write(const Trainer *trainer, Manifest *manifest, const char *name, const json_t *metadata,
                      const char *single_file, Error *error);

// For a run that keeps no record of what it wrote.
void model_card_adopt(Manifest *manifest);

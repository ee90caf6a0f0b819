// A README.md beside the result, in the form that the Hugging Face hub shows.
#pragma once

#include "checkpoint/manifest.h"
#include "train/model.h"

// `metadata` is the result's, and `single_file` the name of the whole model's file, or NULL.
bool model_card_write(const TrainModel *model, Manifest *manifest, const json_t *metadata,
                      const char *single_file, Error *error);

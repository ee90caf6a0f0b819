// What a result records of its run. It has no time, path or plan, so a resumed run writes the same bytes.
#pragma once

#include "train/data.h"
#include "train/model.h"

#define METADATA_TITLE "modelspec.title"
#define METADATA_AUTHOR "modelspec.author"
#define METADATA_DESCRIPTION "modelspec.description"
#define METADATA_LICENSE "modelspec.license"
#define METADATA_TAGS "modelspec.tags"
#define METADATA_COMMENT "ss_training_comment"

// Applies the --metadata-* flags and --model-variant, and removes what --no-metadata hides.
void result_metadata_apply(const TrainModel *model, json_t *metadata);

// A new object of strings.
json_t *result_metadata(const TrainModel *model, const TrainData *data, const json_t *settings, int64_t step);

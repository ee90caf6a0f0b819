// What a result records of its run. It has no time, path or plan, so a resumed run writes the same bytes.
#pragma once

#include "train/trainer.h"

#define METADATA_TITLE "modelspec.title"
#define METADATA_AUTHOR "modelspec.author"
#define METADATA_DESCRIPTION "modelspec.description"
#define METADATA_LICENSE "modelspec.license"
#define METADATA_TAGS "modelspec.tags"
#define METADATA_COMMENT "ss_training_comment"

// The base model's hub id, also where --model names a copy of the one that the cache remembers; or else the
// name of its file or folder. The caller frees it.
char *result_base_model(const Trainer *trainer);

// Sets the texts and the variant that were given, and removes what --no-metadata hides.
void result_metadata_apply(const Trainer *trainer, json_t *metadata);

// A new object of strings. `settings` are the run's, as train/output/resume.h gives them.
json_t *result_metadata(const Trainer *trainer, const json_t *settings);

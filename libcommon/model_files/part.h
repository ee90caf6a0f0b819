// Where a part lies in a place that was given for it alone. That may be a file, the part's own folder, or a
// whole pipeline of any family. The place has been found, and the caller frees the folder's path.
#pragma once

#include "model_files/identify.h"

// For a part that has this name in every pipeline.
char *part_find(const ModelLocation *place, const char *name);
char *part_find_t5(const ModelLocation *place);

// `*directory` is NULL if the place has only other tokenizers. Fails if it has none at all.
bool part_find_tokenizer(const ModelLocation *place, TextEncoderKind kind, char **directory, Error *error);

// The nearest folder above a file that is a ComfyUI checkout or a pipeline with tokenizers, or NULL.
char *part_find_tokenizers_above(const char *file);

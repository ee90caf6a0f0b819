// Tells by the families' rows and the table of parts what a folder or a single file is.
#pragma once

#include "model_files/location.h"
#include "models/family.h"

typedef struct {
    const Family *family;
    bool is_unlisted[PART_COUNT]; // an optional encoder, which model_index.json is there and does not list
} PipelineFolder;

// Reads model_index.json and the transformer's config, either of which may be absent; a folder with neither
// is the first family's.
bool identify_folder(const ModelLocation *model, PipelineFolder *folder, Error *error);

// By a single file's transformer, under diffusers' names. Fails, saying what else the file is if it can tell.
bool identify_file(const ModelLocation *model, const TensorFiles *files, const Family **family, Error *error);

// Fails if the file that was given for a VAE or an encoder can be told to be something else.
bool check_part_file(const ModelLocation *location, const TensorFiles *files, PartKind kind, Error *error);

// The kinds of diffusers pipeline that are read: how each is recognised, and where it keeps its parts.
#pragma once

#include "base/json.h"
#include "model_files/location.h"
#include "model_files/weight_view.h"
#include "models/family.h"

// Reads model_index.json and the transformer's config, either of which may be absent; a folder with neither
// is FLUX.1's. `*lacks_t5` is set only if T5 is optional, and model_index.json is there and does not list it.
bool pipeline_identify(const ModelLocation *model, const Family **pipeline, bool *lacks_t5, Error *error);

// By a single file's transformer, under diffusers' names. Fails, saying what else the file is if it can tell.
bool pipeline_identify_file(const ModelLocation *model, const TensorFiles *files, const Family **pipeline,
                            Error *error);
// Fails if the file that was given for a VAE or an encoder can be told to be something else.
bool pipeline_check_part(const ModelLocation *place, const TensorFiles *files, PartKind kind, Error *error);

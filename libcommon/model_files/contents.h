// What an adapter or a model's part is, by every byte of it. A model's fingerprint only samples its weights.
//
// `notes` is an object that keeps the hashes by FileStamp, so that a later call need not read large files
// that have not been written since. An encoder's are kept in the cache instead (provenance.h).
#pragma once

#include "model_files/source.h"

// As hash_file.
bool content_of_file(const char *path, json_t *notes, Hash *content, Error *error);
// Of the part's config and weights.
bool content_of_part(ModelSource *source, const char *component, json_t *notes, Hash *content, Error *error);

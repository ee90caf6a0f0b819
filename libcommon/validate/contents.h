// What a model's part is, by every byte of its weights. A fingerprint only samples them.
#pragma once

#include "models/source.h"

// Hashes the part's config and weights. `notes` is an object that spares a later call from reading large
// files that have not been written since.
bool content_of_part(ModelSource *source, const char *component, json_t *notes, Hash *content, Error *error);

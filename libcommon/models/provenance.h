// Which encoder files a cache's records came from. It links no encoder, so the trainer can ask too.
#pragma once

#include "cache-format/cache.h"
#include "models/source.h"

// Notes the component's fingerprint in `settings`, which are to go into the cache, and adds it to `hasher`.
bool provenance_record(ModelSource *source, const char *component, json_t *settings, Hasher *hasher,
                       Error *error);

// Fails, naming the command that mends it, if an encoder or tokenizer of the model is not the one that made
// the records. `given` holds the command line's flags; the cache supplies the rest. A part that cannot be
// read on this machine passes, because a copied cache needs only the transformer.
bool provenance_check(const Cache *cache, const ModelOptions *given, Error *error);

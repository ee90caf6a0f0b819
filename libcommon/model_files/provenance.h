// Which encoder files a cache's records came from. It links no encoder, so the trainer can ask too.
#pragma once

#include "model_files/weight_content.h"

// Notes the component's fingerprint in `settings`, which are to go into the cache, and adds it to `hasher`.
bool provenance_record(ModelSource *source, const char *component, json_t *settings, Hasher *hasher,
                       Error *error);

// The same for what an encoder's fingerprint misses (model_files/weight_content.h). A plan reads no large
// weights.
bool provenance_record_content(Cache *cache, ModelSource *source, const char *component, bool is_plan,
                               json_t *settings, CacheNotes *notes, Hasher *hasher, Error *error);

// If the model does without T5, makes `settings` remove the fingerprints of an earlier one.
void provenance_note_absent_t5(const ModelSource *source, json_t *settings);

// Fails, naming the command that mends it, if an encoder or tokenizer of the model is not the one that made
// the records. `given` holds the command line's flags; the cache supplies the rest. A part that cannot be
// read on this machine passes, with a warning if it was given, because a copied cache needs only the
// transformer.
bool provenance_check(Cache *cache, const ModelOptions *given, Error *error);

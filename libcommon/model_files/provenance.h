// Which encoder files a cache's records came from. It links no encoder, so the trainer can ask too.
#pragma once

#include "cache-format/notes.h"
#include "model_files/source.h"

// Notes the component's fingerprint in `settings`, which are to go into the cache, and adds it to `hasher`.
bool provenance_record(ModelSource *source, const char *component, json_t *settings, Hasher *hasher,
                       Error *error);

// The same for what a fingerprint misses. That only samples each tensor, so two encoders can share one: an
// encoder, say, and the same with one token's embedding trained. A hash of every byte tells them apart. In a
// cache, the fingerprint alone stands for the first content that was met under it, and any other content goes
// into the records' keys. `notes` gains what the cache should keep. A plan reads no weights.
bool provenance_record_content(Cache *cache, ModelSource *source, const char *component, bool is_plan,
                               json_t *settings, CacheNotes *notes, Hasher *hasher, Error *error);

// Makes `settings` remove the fingerprints of an encoder that is now left out.
void provenance_forget(const FamilyEncoder *encoder, json_t *settings);

// Fails, naming the command that mends it, if an encoder or tokenizer of the model is not the one that made
// the records. `given` holds the command line's flags; the cache supplies the rest. A part that cannot be
// read on this machine passes, with a warning if it was given, because a copied cache needs only the
// transformer.
bool provenance_check(Cache *cache, const ModelOptions *given, Error *error);

// From samples and prompts to their records, under the encoders that the cache's settings name.
// The key functions are pure and quick, and do not say whether the record exists.
#pragma once

#include "cache-format/samples.h"

// In CACHE_LATENTS, for a sample or a reference. Equal files, cut alike, share a key.
Hash cache_latent_key(const Cache *cache, const Sample *sample, int variant);

// In CACHE_MASKS, for a sample that has a mask. dit-bucket stores it before the list, and no encoder has a
// say.
Hash cache_mask_key(const Sample *sample, int variant);

// In CACHE_TEXTS, for a caption, a validation prompt or "".
Hash cache_text_key(const Cache *cache, const char *text);

// The same under another encoder id, for an encoder that has not yet stored its own.
Hash cache_latent_key_under(const char *encoder, const Sample *sample, int variant);
Hash cache_text_key_under(const char *encoder, const char *text);

typedef struct {
    CacheTable table;
    Hash key;
    const char *owner; // a sample's id, "empty-prompt" or "validation-prompt"
} KeyInUse;

// The records that the list's first `sample_count` samples and the prompts lead to, each once, in key order.
// The caller frees them.
KeyInUse *cache_keys_in_use(const Cache *cache, const SampleList *list, int64_t sample_count, int64_t *count);

// Sets encoded[i] if sample i has all of its records in this table.
bool cache_list_encoded(Cache *cache, const SampleList *list, CacheTable table, bool *encoded, Error *error);

// Succeeds if every variant, caption, mask and reference of the list, and the empty prompt, has its record.
// Otherwise the message counts what is missing and names the command that encodes it.
bool cache_check_complete(Cache *cache, const SampleList *list, Error *error);

#include "cache-format/keys.h"

#include "base/memory.h"
#include "cache-format/handle.h"

#include <inttypes.h>

static Hasher *start_key(const char *encoder) {
    Hasher *hasher = hasher_new();
    hasher_add_string(hasher, encoder ? encoder : "");
    return hasher;
}

Hash cache_latent_key_under(const char *encoder, const Sample *sample, int variant) {
    const SampleVariant *cut = &sample->variants[variant];
    const int64_t recipe[] = {cut->x,    cut->y,        cut->width,           cut->height,
                              cut->flip, cut->pipeline, sample->bucket_width, sample->bucket_height};
    Hasher *hasher = start_key(encoder);
    hasher_add(hasher, sample->content.bytes, sizeof sample->content.bytes);
    hasher_add(hasher, recipe, sizeof recipe);
    return hasher_finish(hasher);
}

Hash cache_mask_key(const Sample *sample, int variant) {
    const SampleVariant *cut = &sample->variants[variant];
    const int64_t recipe[] = {sample->width, sample->height,       cut->x,
                              cut->y,        cut->width,           cut->height,
                              cut->flip,     sample->bucket_width, sample->bucket_height};
    Hasher *hasher = start_key(CACHE_MASK);
    hasher_add(hasher, sample->mask_content.bytes, sizeof sample->mask_content.bytes);
    hasher_add(hasher, recipe, sizeof recipe);
    return hasher_finish(hasher);
}

Hash cache_text_key_under(const char *encoder, const char *text) {
    Hasher *hasher = start_key(encoder);
    hasher_add_string(hasher, text);
    return hasher_finish(hasher);
}

Hash cache_latent_key(const Cache *cache, const Sample *sample, int variant) {
    return cache_latent_key_under(cache_setting_string(cache, CACHE_VAE_ID), sample, variant);
}

Hash cache_text_key(const Cache *cache, const char *text) {
    return cache_text_key_under(cache_setting_string(cache, CACHE_TEXT_ID), text);
}

// The records that a sample needs in one table.
static int key_count(const Sample *sample, CacheTable table) {
    if (table == CACHE_TEXTS)
        return sample->caption_count;
    if (table == CACHE_MASKS)
        return sample_has_mask(sample) ? sample->variant_count : 0;
    int count = sample->variant_count;
    for (int i = 0; i < sample->reference_count; i++)
        count += sample->references[i].variant_count;
    return count;
}

static Hash key_at(const Cache *cache, const Sample *sample, CacheTable table, int index) {
    if (table == CACHE_TEXTS)
        return cache_text_key(cache, sample->captions[index]);
    if (table == CACHE_MASKS)
        return cache_mask_key(sample, index);
    const Sample *picture = sample;
    for (int next = 0; index >= picture->variant_count; picture = &sample->references[next++])
        index -= picture->variant_count;
    return cache_latent_key(cache, picture, index);
}

static int compare_keys(const void *a, const void *b) {
    return memcmp(&((const KeyInUse *)a)->key, &((const KeyInUse *)b)->key, sizeof(Hash));
}

KeyInUse *cache_keys_in_use(const Cache *cache, const SampleList *list, int64_t sample_count,
                            int64_t *count) {
    KeyInUse *keys = NULL;
    int64_t all = 0;
    for (const Sample *sample = list->samples; sample < list->samples + min_i64(sample_count, list->count);
         sample++)
        for (CacheTable table = 0; table < CACHE_TABLE_COUNT; table++)
            for (int i = 0; i < key_count(sample, table); i++)
                APPEND(keys, all, (KeyInUse){table, key_at(cache, sample, table, i), sample->id});
    APPEND(keys, all, (KeyInUse){CACHE_TEXTS, cache_text_key(cache, ""), "empty-prompt"});
    json_auto_t *prompts = json_array();
    json_array_extend(prompts, json_object_get(cache_settings(cache), CACHE_VALIDATION_PROMPTS));
    json_array_extend(prompts, json_object_get(cache_settings(cache), CACHE_NEGATIVE_PROMPTS));
    for (size_t i = 0; i < json_array_size(prompts); i++) {
        const char *prompt = json_string_value(json_array_get(prompts, i));
        if (prompt)
            APPEND(keys, all, (KeyInUse){CACHE_TEXTS, cache_text_key(cache, prompt), "validation-prompt"});
    }
    qsort(keys, (size_t)all, sizeof *keys, compare_keys);
    *count = 1;
    for (int64_t i = 1; i < all; i++)
        if (!hash_equal(keys[i].key, keys[*count - 1].key))
            keys[(*count)++] = keys[i];
    return keys;
}

bool cache_list_encoded(Cache *cache, const SampleList *list, CacheTable table, bool *encoded, Error *error) {
    AUTO_FREE Hash *keys = NULL;
    int64_t count = 0;
    for (const Sample *sample = list->samples; sample < list->samples + list->count; sample++)
        for (int i = 0; i < key_count(sample, table); i++)
            APPEND(keys, count, key_at(cache, sample, table, i));
    AUTO_FREE bool *present = NEW(bool, count);
    bool ok = cache_contains(cache, table, keys, count, present, error);
    for (int64_t sample = 0, key = 0; ok && sample < list->count; sample++) {
        encoded[sample] = true;
        for (int i = 0; i < key_count(&list->samples[sample], table); i++)
            encoded[sample] &= present[key++];
    }
    return ok;
}

bool cache_check_complete(Cache *cache, const SampleList *list, Error *error) {
    int64_t lacking[CACHE_TABLE_COUNT] = {0};
    AUTO_FREE bool *encoded = NEW(bool, list->count);
    for (CacheTable table = 0; table < CACHE_TABLE_COUNT; table++) {
        if (!cache_list_encoded(cache, list, table, encoded, error))
            return false;
        for (int64_t i = 0; i < list->count; i++)
            lacking[table] += !encoded[i];
    }
    int64_t latents = lacking[CACHE_LATENTS], texts = lacking[CACHE_TEXTS];
    Hash empty_prompt = cache_text_key(cache, "");
    bool has_empty_prompt;
    if (!cache_contains(cache, CACHE_TEXTS, &empty_prompt, 1, &has_empty_prompt, error))
        return false;
    const char *folder = cache->folder, *word = cache->folder_word;
    if (lacking[CACHE_MASKS] > 0)
        return fail(error, "cache %s lacks a mask; run " BUCKET_AGAIN, folder);
    const char *model = cache_setting_string(cache, CACHE_MODEL) ? "" : " --model MODEL";
    if (latents > 0 && texts > 0)
        return fail(error,
                    "cache %s: of %" PRId64 " samples, %" PRId64 " have no latent and %" PRId64 " no encoded "
                    "caption; run `dit-vae-encode --cache %s%s` and `dit-text-encode --cache %s`",
                    folder, list->count, latents, texts, word, model, word);
    if (latents > 0 || texts > 0)
        return fail(error, "cache %s: %" PRId64 " of %" PRId64 " samples have no %s; run `%s --cache %s`",
                    folder, latents + texts, list->count, latents ? "latent" : "encoded caption",
                    latents ? "dit-vae-encode" : "dit-text-encode", word);
    return has_empty_prompt ||
           fail(error, "cache %s lacks the empty prompt; run `dit-text-encode --cache %s`", folder, word);
}

#include "flow/cache_family.h"

#include "base/log.h"
#include "base/memory.h"
#include "cache-format/keys.h"
#include "models/vae/published.h"

static bool has_tensor(const CacheRecord *record, const char *name) {
    for (int i = 0; i < record->count; i++)
        if (!strcmp(record->tensors[i].name, name))
            return true;
    return false;
}

// A record holds the token ids of each encoder that made it.
static bool has_encoders_of(const CacheRecord *record, const Family *family) {
    for (PartKind part = PART_FIRST_TEXT; part < PART_TOKENIZER; part++) {
        const FamilyEncoder *encoder = family_encoder(family, part);
        if (has_tensor(record, model_parts[part].ids_tensor) ? !encoder : encoder && !encoder->is_optional)
            return false;
    }
    return true;
}

// The title of the family that the texts are for, if that is not `own`; otherwise NULL. The first caches do
// not name it, but then no two families had the same encoders.
static const char *other_text_family(Cache *cache, const Family *own) {
    const char *name = cache_setting_string(cache, CACHE_TEXT_FAMILY);
    CacheRecord empty_prompt;
    Error absent;
    if (!name && !cache_describe(cache, CACHE_TEXTS, cache_text_key(cache, ""), &empty_prompt, &absent))
        return NULL;
    for (const Family *const *family = families; *family; family++)
        if (name ? !strcmp(name, (*family)->name) : has_encoders_of(&empty_prompt, *family))
            return *family == own ? NULL : (*family)->title;
    return name;
}

bool cache_has_texts_for(Cache *cache, const Family *family) {
    return cache_setting_integer(cache, CACHE_TEXT_TOKENS) && !other_text_family(cache, family);
}

bool cache_check_family(Cache *cache, const Family *family, Error *error) {
    const json_t *settings = cache_settings(cache);
    VaeTraits vae = {json_get_int(settings, CACHE_LATENT_CHANNELS),
                     json_get_number(settings, CACHE_VAE_SCALING_FACTOR),
                     .shift = json_get_number(settings, CACHE_VAE_SHIFT_FACTOR)};
    AUTO_FREE char *latents = vae_other_families(family, vae);
    const char *texts = other_text_family(cache, family);
    // The first caches, which name no family, could be made with any --vae, and they still open.
    const char *chosen = json_get_string(settings, model_parts[PART_VAE].setting);
    if (latents && !texts && chosen && !json_get_string(settings, CACHE_TEXT_FAMILY)) {
        log_warning("the cache's --vae %s is %s's, and a %s model cannot use its latents unless it was "
                    "trained on them",
                    chosen, latents, family->title);
        return true;
    }
    bool both = latents && texts;
    return (!latents && !texts) ||
           fail(error, "cache %s has %s encoded for %s, but this --model is %s; run %s with the same --model",
                cache_folder(cache),
                both    ? "latents and texts"
                : texts ? "texts"
                        : "latents",
                texts ? texts : latents, family->title,
                both    ? "dit-vae-encode and dit-text-encode"
                : texts ? "dit-text-encode"
                        : "dit-vae-encode");
}

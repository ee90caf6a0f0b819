#include "flow/cache_family.h"

#include "base/memory.h"
#include "cache-format/keys.h"
#include "models/builtin.h"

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

// Whether the cache states the channels, scale and shift of the family's published VAE.
static bool has_vae_of(const Cache *cache, const Family *family) {
    json_auto_t *model = builtin_model_by_name(family->variants->name);
    json_int_t channels = 0;
    double scale = 1, shift = 0;
    json_unpack(model, "{s:{s:I, s?F, s?F}}", "vae", "latent_channels", &channels, "scaling_factor", &scale,
                "shift_factor", &shift);
    const json_t *settings = cache_settings(cache);
    return channels == json_get_int(settings, CACHE_LATENT_CHANNELS) &&
           (float)scale == (float)json_get_number(settings, CACHE_VAE_SCALING_FACTOR) &&
           (float)shift == (float)json_get_number(settings, CACHE_VAE_SHIFT_FACTOR);
}

// The titles of the families whose VAE made the latents, unless `own` is among them; the caller frees them.
// NULL too for a VAE that no family publishes.
static char *other_latent_families(const Cache *cache, const Family *own) {
    char *titles = NULL;
    if (has_vae_of(cache, own))
        return NULL;
    for (const Family *const *family = families; *family; family++)
        if (has_vae_of(cache, *family))
            string_join(&titles, " or ", (*family)->title);
    return titles;
}

bool cache_has_texts_for(Cache *cache, const Family *family) {
    return cache_setting_integer(cache, CACHE_TEXT_TOKENS) && !other_text_family(cache, family);
}

bool cache_check_family(Cache *cache, const Family *family, Error *error) {
    AUTO_FREE char *latents = other_latent_families(cache, family);
    const char *texts = other_text_family(cache, family);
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

#include "model_files/provenance.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/words.h"

#include <string.h>

// A part has one fingerprint with its config, and one of its weights alone.
enum { WHOLE, WEIGHTS, FINGERPRINTS };

// What a tool that runs no encoder reads to check one: a VAE or CLIP-L, and never T5.
#define CHECKED_BYTES (512 * MIB)

static char *setting_name(const char *component, int which) {
    return string_format(which == WHOLE ? "%s_fingerprint" : "%s_weights_fingerprint", component);
}

static bool take_fingerprints(ModelSource *source, const char *component, Hash *fingerprints, Error *error) {
    return model_source_fingerprint(source, component, &fingerprints[WHOLE], error) &&
           model_source_weights_fingerprint(source, component, &fingerprints[WEIGHTS], error);
}

bool provenance_record(ModelSource *source, const char *component, json_t *settings, Hasher *hasher,
                       Error *error) {
    Hash fingerprints[FINGERPRINTS];
    if (!take_fingerprints(source, component, fingerprints, error))
        return false;
    hasher_add(hasher, fingerprints[WHOLE].bytes, sizeof fingerprints[WHOLE].bytes);
    for (int which = 0; which < FINGERPRINTS; which++) {
        bool is_repeated = which == WEIGHTS && hash_equal(fingerprints[WHOLE], fingerprints[WEIGHTS]);
        char *name = setting_name(component, which);
        json_object_set_new(settings, name,
                            is_repeated ? json_null() : json_string(hash_hex(fingerprints[which]).text));
        free(name);
    }
    return true;
}

static json_t *content_setting(WeightContent content) {
    return content.is_other ? json_string(hash_hex(content.hash).text) : json_null();
}

bool provenance_record_content(Cache *cache, ModelSource *source, const char *component, bool is_plan,
                               json_t *settings, CacheNotes *notes, Hasher *hasher, Error *error) {
    WeightContent content;
    if (!weight_content_find(cache, source, component, is_plan ? 0 : INT64_MAX, &content, notes, error))
        return false;
    if (content.is_other)
        hasher_add(hasher, &content.hash, sizeof content.hash);
    char *name = string_format("%s_content", component);
    json_object_set_new(settings, name, content_setting(content));
    free(name);
    return true;
}

void provenance_note_absent_t5(const ModelSource *source, json_t *settings) {
    if (model_source_text(source, TEXT_T5).encoder)
        return;
    TextComponents t5 = model_source_family(source)->text[TEXT_T5];
    const char *components[] = {t5.encoder, t5.tokenizer};
    for (int i = 0; i < COUNT_OF(components); i++) {
        for (int which = 0; which < FINGERPRINTS; which++) {
            char *name = setting_name(components[i], which);
            json_object_set_new(settings, name, json_null());
            free(name);
        }
    }
}

// NULL if the cache has none.
static const char *recorded_fingerprint(const Cache *cache, const char *component, int which) {
    char *name = setting_name(component, which);
    const char *recorded = cache_setting_string(cache, name);
    free(name);
    return recorded;
}

static bool was_recorded(const Cache *cache, const char *component, int which, Hash fingerprint) {
    const char *recorded = recorded_fingerprint(cache, component, which);
    return recorded && !strcmp(recorded, hash_hex(fingerprint).text);
}

static bool has_other_content(Cache *cache, ModelSource *source, const char *component) {
    WeightContent content;
    Error unreadable;
    if (!weight_content_find(cache, source, component, CHECKED_BYTES, &content, NULL, &unreadable) ||
        !content.is_known)
        return false;
    char *name = string_format("%s_content", component);
    const char *recorded = cache_setting_string(cache, name);
    free(name);
    return recorded ? strcmp(recorded, hash_hex(content.hash).text) != 0 : content.is_other;
}

// `component` may be NULL. Where either side is a single file, with no config, equal weights are enough.
static bool has_changed(Cache *cache, ModelSource *source, const char *component, bool has_weights) {
    Hash now[FINGERPRINTS];
    Error unreadable;
    if (!component || !recorded_fingerprint(cache, component, WHOLE) ||
        model_source_is_from_above(source, component) ||
        !take_fingerprints(source, component, now, &unreadable))
        return false;
    if (was_recorded(cache, component, WHOLE, now[WHOLE]))
        return has_weights && has_other_content(cache, source, component);
    return !was_recorded(cache, component, WHOLE, now[WEIGHTS]) &&
           !was_recorded(cache, component, WEIGHTS, now[WHOLE]);
}

// The title of the first that differs, or NULL.
static const char *changed_text_part(Cache *cache, ModelSource *source, const ModelOptions *given) {
    static const TextComponents titles[TEXT_ENCODER_COUNT] = {{"CLIP encoder", "CLIP tokenizer"},
                                                              {"CLIP-G encoder", "CLIP-G tokenizer"},
                                                              {"T5 encoder", "T5 tokenizer"}};
    for (TextEncoderKind kind = 0; kind < TEXT_ENCODER_COUNT; kind++) {
        TextComponents own = model_source_text(source, kind);
        if (has_changed(cache, source, own.encoder, true))
            return titles[kind].encoder;
        if (has_changed(cache, source, own.tokenizer, false))
            return titles[kind].tokenizer;
    }
    // A transformer takes texts with T5 or without, so only a flag that asks for the other kind is refused.
    bool had_t5 = recorded_fingerprint(cache, model_source_family(source)->text[TEXT_T5].encoder, WHOLE);
    bool has_t5 = model_source_text(source, TEXT_T5).encoder;
    return given->t5xxl && cache_setting_string(cache, CACHE_TEXT_ID) && had_t5 != has_t5 ? "choice of T5"
                                                                                          : NULL;
}

// Parts that the cache remembers as separate still count when the rest of the model is given anew.
static ModelSource *open_source(const Cache *cache, const ModelOptions *given) {
    ModelOptions options = *given;
    options.model = NULL;
    model_options_recall(&options, cache_settings(cache));
    options.variant = NULL; // no encoder depends on it, and it may be another model's
    options.model = given->model ? given->model : options.model;
    ModelSource *source;
    Error unreadable;
    return model_source_open(&options, &source, &unreadable) ? source : NULL;
}

static void append_flag(char **command, const char *flag, const char *value) {
    if (!value)
        return;
    char *word = shell_word(value);
    string_append(command, " %s %s", flag, word);
    free(word);
}

static void name_unread_parts(ModelSource *source, const ModelOptions *given) {
    const struct {
        const char *flag, *value, *component;
    } parts[] = {{"--vae", given->vae, "vae"},
                 {"--clip-l", given->clip_l, model_source_text(source, TEXT_CLIP_L).encoder},
                 {"--clip-g", given->clip_g, model_source_text(source, TEXT_CLIP_G).encoder},
                 {"--t5xxl", given->t5xxl, model_source_text(source, TEXT_T5).encoder},
                 {"--tokenizer", given->tokenizer, model_source_text(source, TEXT_CLIP_L).tokenizer}};
    for (int i = 0; i < COUNT_OF(parts); i++) {
        Hash fingerprint;
        Error cause;
        if (parts[i].value && parts[i].component &&
            !model_source_weights_fingerprint(source, parts[i].component, &fingerprint, &cause))
            log_warning("%s has no effect, and the cache's records are used as they are: %s", parts[i].flag,
                        cause.message);
    }
}

bool provenance_check(Cache *cache, const ModelOptions *given, Error *error) {
    ModelSource *source = open_source(cache, given);
    bool is_real = source && !model_source_is_builtin(source);
    if (is_real)
        name_unread_parts(source, given);
    bool is_vae = is_real && has_changed(cache, source, "vae", true);
    const char *changed = is_vae ? "VAE" : is_real ? changed_text_part(cache, source, given) : NULL;
    if (changed) {
        char *command = string_copy(is_vae ? "dit-vae-encode" : "dit-text-encode");
        append_flag(&command, "--cache", cache_folder(cache));
        append_flag(&command, "--model", given->model);
        append_flag(&command, "--model-variant", given->variant);
        append_flag(&command, "--vae", given->vae);
        append_flag(&command, "--t5xxl", given->t5xxl);
        append_flag(&command, "--clip-l", given->clip_l);
        append_flag(&command, "--clip-g", given->clip_g);
        append_flag(&command, "--tokenizer", given->tokenizer);
        error_set(error, STATUS_FAILED, "cache %s was encoded with another %s than %s has now; run `%s`",
                  cache_folder(cache), changed, model_source_name(source), command);
        free(command);
    }
    model_source_close(source);
    return !changed;
}

#include "model_files/provenance.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/words.h"
#include "model_files/weight_files.h"

// A component's hashes: its fingerprint, that of its weights alone, and the hash of their every byte.
typedef enum { WHOLE, WEIGHTS, FINGERPRINTS, CONTENT = FINGERPRINTS } HashKind;

// What a tool that runs no encoder reads to check one: a VAE or a small text encoder.
#define CHECKED_BYTES (512 * MIB)

static char *setting_name(const char *component, HashKind kind) {
    static const char *const endings[] = {"fingerprint", "weights_fingerprint", "content"};
    return string_format("%s_%s", component, endings[kind]);
}

// A NULL `hash` removes the setting.
static void set_hash(json_t *settings, const char *component, HashKind kind, const Hash *hash) {
    AUTO_FREE char *name = setting_name(component, kind);
    json_object_set_new(settings, name, hash ? json_string(hash_hex(*hash).text) : json_null());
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
    hasher_add(hasher, &fingerprints[WHOLE], sizeof(Hash));
    bool is_repeated = hash_equal(fingerprints[WHOLE], fingerprints[WEIGHTS]);
    set_hash(settings, component, WHOLE, &fingerprints[WHOLE]);
    set_hash(settings, component, WEIGHTS, is_repeated ? NULL : &fingerprints[WEIGHTS]);
    return true;
}

typedef struct {
    bool is_known; // false for weights that were too large to read
    bool is_other; // than the first under this fingerprint
    Hash hash;
} Content;

// Reads the weights, unless the cache has a note of these files as they are now, or they are over
// `most_bytes`. `notes` may be NULL.
static bool find_content(Cache *cache, ModelSource *source, const char *component, int64_t most_bytes,
                         Content *content, CacheNotes *notes, Error *error) {
    *content = (Content){0};
    const TensorFiles *files;
    Hash fingerprint, first;
    bool is_noted, has_first;
    if (!model_source_tensors(source, component, &files, error) ||
        !model_source_fingerprint(source, component, &fingerprint, error))
        return false;
    FileStamp stamp = weight_files_stamp(files, fingerprint);
    if (!cache_find_note(cache, stamp.hash, &content->hash, &is_noted, error) ||
        !cache_find_note(cache, fingerprint, &first, &has_first, error))
        return false;
    if (!is_noted && stamp.bytes > most_bytes)
        return true;
    if (!is_noted && !weight_files_hash_content(files, &content->hash, error))
        return false;
    if (notes && !is_noted && file_stamp_deserves_note(&stamp))
        APPEND(notes->items, notes->count, (CacheNote){stamp.hash, content->hash});
    model_source_add_borrowed_config(source, component, &content->hash);
    content->is_known = true;
    content->is_other = has_first && !hash_equal(first, content->hash);
    if (notes && !has_first)
        APPEND(notes->items, notes->count, (CacheNote){fingerprint, content->hash});
    return true;
}

bool provenance_record_content(Cache *cache, ModelSource *source, const char *component, bool is_plan,
                               json_t *settings, CacheNotes *notes, Hasher *hasher, Error *error) {
    Content content;
    if (!find_content(cache, source, component, is_plan ? 0 : INT64_MAX, &content, notes, error))
        return false;
    if (content.is_other)
        hasher_add(hasher, &content.hash, sizeof content.hash);
    set_hash(settings, component, CONTENT, content.is_other ? &content.hash : NULL);
    return true;
}

void provenance_forget(const FamilyEncoder *encoder, json_t *settings) {
    for (HashKind kind = 0; kind < FINGERPRINTS; kind++) {
        set_hash(settings, encoder->folder, kind, NULL);
        set_hash(settings, encoder->tokenizer_folder, kind, NULL);
    }
}

// NULL if the cache has none.
static const char *recorded_hash(const Cache *cache, const char *component, HashKind kind) {
    AUTO_FREE char *name = setting_name(component, kind);
    return cache_setting_string(cache, name);
}

static bool is_hex_of(const char *recorded, Hash hash) {
    return recorded && !strcmp(recorded, hash_hex(hash).text);
}

// Where either side is a single file, with no config, equal weights are enough.
static bool has_changed(Cache *cache, ModelSource *source, const char *component, bool has_weights) {
    Hash now[FINGERPRINTS];
    Error unreadable;
    const char *whole = recorded_hash(cache, component, WHOLE);
    if (!whole || !model_source_has_files(source, component) ||
        model_source_is_from_above(source, component) ||
        !take_fingerprints(source, component, now, &unreadable))
        return false;
    if (!is_hex_of(whole, now[WHOLE]))
        return !is_hex_of(whole, now[WEIGHTS]) &&
               !is_hex_of(recorded_hash(cache, component, WEIGHTS), now[WHOLE]);
    Content content;
    if (!has_weights || !find_content(cache, source, component, CHECKED_BYTES, &content, NULL, &unreadable) ||
        !content.is_known)
        return false;
    const char *recorded = recorded_hash(cache, component, CONTENT);
    return recorded ? !is_hex_of(recorded, content.hash) : content.is_other;
}

// The first text part that differs, in words, for the caller to free; or NULL.
static char *changed_text_part(Cache *cache, ModelSource *source, const ModelOptions *given) {
    for (const FamilyEncoder *encoder = model_source_family(source)->encoders; encoder->folder; encoder++) {
        const char *title = model_parts[encoder->part].short_title;
        bool is_used = model_source_component(source, encoder->part);
        if (is_used && has_changed(cache, source, encoder->folder, true))
            return string_format("%s encoder", title);
        if (is_used && has_changed(cache, source, encoder->tokenizer_folder, false))
            return string_format("%s tokenizer", title);
        // A transformer takes texts with an optional encoder or without, so only a flag that asks for the
        // other kind is refused.
        bool was_used = recorded_hash(cache, encoder->folder, WHOLE);
        if (encoder->is_optional && given->parts[encoder->part] &&
            cache_setting_string(cache, CACHE_TEXT_ID) && was_used != is_used)
            return string_format("choice of %s", title);
    }
    return NULL;
}

static void append_flag(char **command, const char *flag, const char *value) {
    if (!value)
        return;
    AUTO_FREE char *word = shell_word(value);
    string_append(command, " %s %s", flag, word);
}

static void warn_of_unread_parts(ModelSource *source, const ModelOptions *given) {
    for (PartKind part = PART_VAE; part < PART_COUNT; part++) {
        const char *component = model_source_component(source, part);
        Hash fingerprint;
        Error cause;
        if (given->parts[part] && component &&
            !model_source_weights_fingerprint(source, component, &fingerprint, &cause))
            log_warning("%s has no effect, and the cache's records are used as they are: %s",
                        model_parts[part].flag, cause.message);
    }
}

static bool check_parts(Cache *cache, ModelSource *source, const ModelOptions *given, Error *error) {
    warn_of_unread_parts(source, given);
    bool is_vae = has_changed(cache, source, "vae", true);
    AUTO_FREE char *changed = is_vae ? string_copy("VAE") : changed_text_part(cache, source, given);
    if (!changed)
        return true;
    AUTO_FREE char *command = string_copy(is_vae ? "dit-vae-encode" : "dit-text-encode");
    append_flag(&command, "--cache", cache_folder(cache));
    append_flag(&command, "--model", given->model);
    append_flag(&command, "--model-variant", given->variant);
    for (PartKind part = PART_VAE; part < PART_COUNT; part++)
        append_flag(&command, model_parts[part].flag, given->parts[part]);
    return fail(error, "cache %s was encoded with another %s than %s has now; run `%s`", cache_folder(cache),
                changed, model_source_name(source), command);
}

// Parts that the cache remembers as separate still count when the rest of the model is given anew.
bool provenance_check(Cache *cache, const ModelOptions *given, Error *error) {
    ModelOptions options = *given;
    options.model = NULL;
    model_options_recall(&options, cache_settings(cache));
    options.variant = NULL; // no encoder depends on it, and it may be another model's
    options.model = given->model ? given->model : options.model;
    ModelSource *source;
    Error unreadable;
    bool ok = !model_source_open(&options, &source, &unreadable) ||
              !model_source_has_files(source, "transformer") || check_parts(cache, source, given, error);
    model_source_close(source);
    return ok;
}

#include "commands/lora_metadata.h"

#include "adapters/files/metadata.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/words.h"
#include "models/builtin.h"
#include "train/output/result_metadata.h"

// What --no-metadata leaves. A file's family may show only in the first two.
#define PUBLISHED_KEYS                                                                 \
    METADATA_ARCHITECTURE "|ss_base_model_version|" METADATA_TITLE "|" METADATA_AUTHOR \
                          "|" METADATA_DESCRIPTION "|" METADATA_LICENSE "|" METADATA_TAGS

static void set_text(json_t *metadata, const char *key, const char *text) {
    if (text && *text)
        json_object_set_new(metadata, key, json_text(text));
    else if (text)
        json_object_del(metadata, key);
}

void lora_metadata_apply(const MetadataOptions *given, json_t *metadata) {
    set_text(metadata, METADATA_TITLE, given->title);
    set_text(metadata, METADATA_AUTHOR, given->author);
    set_text(metadata, METADATA_DESCRIPTION, given->description);
    set_text(metadata, METADATA_LICENSE, given->license);
    set_text(metadata, METADATA_TAGS, given->tags);
    set_text(metadata, METADATA_COMMENT, given->comment);
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(metadata, next, key, value) {
        if (given->hides_training && name_position(key, PUBLISHED_KEYS) < 0)
            json_object_del(metadata, key);
    }
}

// Trainers have many names for these settings.
static bool describes_factors(const char *key) {
    static const char *const words[] = {"rank", "_dim", "alpha", "dora", "lokr", "lycoris", "lora_config"};
    AUTO_FREE char *name = as_keyword(key);
    for (int i = 0; i < COUNT_OF(words); i++)
        if (strstr(name, words[i]))
            return true;
    return name_position(key, METADATA_SETTINGS "|" METADATA_MIXED) >= 0;
}

// An architecture ends in the kind of adapter, and a result is always a LoRA.
static void set_architecture(json_t *metadata, const char *architecture) {
    if (architecture)
        json_object_set_new(
            metadata, METADATA_ARCHITECTURE,
            json_sprintf("%.*s" ARCHITECTURE_OF_LORA, (int)strcspn(architecture, "/"), architecture));
}

json_t *lora_metadata_of_resized(const AdapterFile *file) {
    json_t *metadata = adapter_portable_metadata(file), *value;
    const char *key;
    void *next;
    json_object_foreach_safe(metadata, next, key, value) {
        if (describes_factors(key))
            json_object_del(metadata, key);
    }
    set_architecture(metadata, json_get_string(metadata, METADATA_ARCHITECTURE));
    return metadata;
}

// The value that all of these objects have, or NULL. With `may_lack`, those without the key do not count.
static const char *agreed(const json_t *objects, const char *key, bool may_lack) {
    const char *first = NULL;
    for (size_t i = 0; i < json_array_size(objects); i++) {
        const char *text = json_get_string(json_array_get(objects, i), key);
        if (text ? first && strcmp(first, text) != 0 : !may_lack)
            return NULL;
        first = text ? text : first;
    }
    return first;
}

// The different values, with commas between them; or NULL. The caller frees it.
static char *joined(const json_t *objects, const char *key) {
    json_auto_t *values = json_array();
    for (size_t i = 0; i < json_array_size(objects); i++) {
        json_t *value = json_object_get(json_array_get(objects, i), key);
        if (json_string_length(value))
            json_append_once(values, value);
    }
    char *text = NULL;
    for (size_t i = 0; i < json_array_size(values); i++)
        string_join(&text, ", ", json_string_value(json_array_get(values, i)));
    return text;
}

// Without its path, which may be private. A run's adapter goes by the run's name.
static json_t *describe_term(const MixTerm *term) {
    AUTO_FREE char *path = path_absolute(tensor_files_label(term->file.tensors)),
                   *folder = path_directory(path);
    bool is_named_by_folder = name_is_listed(path_name(path), ADAPTER_FILE_NAME "|" PEFT_FILE_NAME);
    return json_pack("{s:o, s:f}", "name", json_text(path_name(is_named_by_folder ? folder : path)), "scale",
                     term->scale);
}

bool lora_metadata_is_mix_of(const TensorFiles *file, const MixTerm *terms, int count) {
    json_auto_t *recipe = tensor_files_parse_metadata(file, METADATA_MIXED);
    bool is_same = json_array_size(recipe) == (size_t)count;
    for (int i = 0; is_same && i < count; i++) {
        json_auto_t *term = describe_term(&terms[i]);
        is_same = json_equal(json_object_get(term, "name"),
                             json_object_get(json_array_get(recipe, (size_t)i), "name"));
    }
    return is_same;
}

json_t *lora_metadata_of_mix(const MixTerm *terms, int count, const MetadataOptions *given) {
    json_auto_t *all = json_array(), *added = json_array(), *recipe = json_array();
    for (const MixTerm *term = terms; term < terms + count; term++) {
        if (term->scale == 0)
            continue;
        json_auto_t *own = tensor_files_copy_metadata(term->file.tensors);
        json_array_append(all, own);
        if (term->scale > 0)
            json_array_append(added, own);
        json_array_append_new(recipe, describe_term(term));
    }
    json_t *metadata = json_object();
    set_architecture(metadata, agreed(all, METADATA_ARCHITECTURE, true));
    set_text(metadata, "ss_base_model_version", agreed(all, "ss_base_model_version", true));
    const char *base = agreed(all, METADATA_BASE_MODEL, false);
    if (base && base[0] != '/' && !strchr(base, '\\')) // a path may be private
        set_text(metadata, METADATA_BASE_MODEL, base);
    set_text(metadata, METADATA_AUTHOR, agreed(all, METADATA_AUTHOR, false));
    set_text(metadata, METADATA_LICENSE, agreed(all, METADATA_LICENSE, false));
    AUTO_FREE char *triggers = joined(added, METADATA_TRIGGER), *licenses = joined(all, METADATA_LICENSE),
                   *recipe_text = json_to_text(recipe, false);
    set_text(metadata, METADATA_TRIGGER, triggers);
    set_text(metadata, METADATA_MIXED, recipe_text);
    if (licenses && !json_object_get(metadata, METADATA_LICENSE) && !given->license)
        log_warning(
            "the adapters do not all state the same licence, so the mix states none; see `dit-lora info "
            "--json` for theirs, and give --metadata-license");
    return metadata;
}

json_t *lora_metadata_of_extract(ModelSource *base, const TensorFiles *base_weights,
                                 const TensorFiles *tuned) {
    static const char *const own_keys[] = {METADATA_TITLE, METADATA_AUTHOR, METADATA_DESCRIPTION,
                                           METADATA_TAGS, METADATA_TRIGGER};
    json_t *metadata = json_object();
    TransformerConfig config;
    Error unknown;
    json_auto_t *variant = model_source_transformer(base, &config, &unknown)
                               ? builtin_model_by_name(config.variant->name)
                               : NULL;
    set_architecture(metadata, json_get_string(variant, "architecture"));
    AUTO_FREE char *title = model_source_title(base);
    set_text(metadata, METADATA_BASE_MODEL, title);
    set_text(metadata, METADATA_LICENSE, tensor_files_metadata(tuned, METADATA_LICENSE));
    for (int i = 0; i < COUNT_OF(own_keys); i++) {
        const char *text = tensor_files_metadata(tuned, own_keys[i]),
                   *inherited = tensor_files_metadata(base_weights, own_keys[i]);
        if (text && (!inherited || strcmp(text, inherited) != 0))
            set_text(metadata, own_keys[i], text);
    }
    return metadata;
}

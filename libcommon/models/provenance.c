#include "models/provenance.h"

#include "base/memory.h"

#include <string.h>

static char *setting_name(const char *component) {
    return string_format("%s_fingerprint", component);
}

bool provenance_record(ModelSource *source, const char *component, json_t *settings, Hasher *hasher,
                       Error *error) {
    Hash fingerprint;
    if (!model_source_fingerprint(source, component, &fingerprint, error))
        return false;
    hasher_add(hasher, fingerprint.bytes, sizeof fingerprint.bytes);
    char *name = setting_name(component);
    json_object_set_new(settings, name, json_string(hash_hex(fingerprint).text));
    free(name);
    return true;
}

static bool has_changed(const Cache *cache, ModelSource *source, const char *component) {
    char *name = setting_name(component);
    const char *recorded = cache_setting_string(cache, name);
    free(name);
    Hash fingerprint;
    Error unreadable;
    return recorded && model_source_fingerprint(source, component, &fingerprint, &unreadable) &&
           strcmp(recorded, hash_hex(fingerprint).text) != 0;
}

// Parts that the cache remembers as separate still count when the rest of the model is given anew.
static ModelSource *open_source(const Cache *cache, const ModelOptions *given) {
    ModelOptions options = *given;
    options.model = NULL;
    model_options_recall(&options, cache_settings(cache));
    options.model = given->model ? given->model : options.model;
    ModelSource *source;
    Error unreadable;
    return model_source_open(&options, &source, &unreadable) ? source : NULL;
}

static void append_flag(char **command, const char *flag, const char *value) {
    if (value)
        string_append(command, " %s %s", flag, value);
}

bool provenance_check(const Cache *cache, const ModelOptions *given, Error *error) {
    static const struct {
        const char *component, *title, *tool;
    } parts[] = {{"vae", "VAE", "dit-vae-encode"},
                 {"text_encoder", "CLIP encoder", "dit-text-encode"},
                 {"text_encoder_2", "T5 encoder", "dit-text-encode"},
                 {"tokenizer", "CLIP tokenizer", "dit-text-encode"},
                 {"tokenizer_2", "T5 tokenizer", "dit-text-encode"}};
    ModelSource *source = open_source(cache, given);
    int changed = 0;
    if (!source || model_source_is_builtin(source))
        changed = COUNT_OF(parts);
    while (changed < COUNT_OF(parts) && !has_changed(cache, source, parts[changed].component))
        changed++;
    if (changed < COUNT_OF(parts)) {
        char *command = string_format("%s --cache %s", parts[changed].tool, cache_folder(cache));
        append_flag(&command, "--model", given->model);
        append_flag(&command, "--vae", given->vae);
        append_flag(&command, "--t5xxl", given->t5xxl);
        append_flag(&command, "--clip-l", given->clip_l);
        append_flag(&command, "--tokenizer", given->tokenizer);
        error_set(error, STATUS_FAILED, "cache %s was encoded with another %s than %s has now; run `%s`",
                  cache_folder(cache), parts[changed].title, model_source_name(source), command);
        free(command);
    }
    model_source_close(source);
    return changed == COUNT_OF(parts);
}

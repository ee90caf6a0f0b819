#include "train/output/result_metadata.h"

#include "adapters/files/metadata.h"
#include "base/files.h"
#include "base/memory.h"
#include "model_files/hub.h"
#include "models/builtin.h"

#include <ctype.h>

static void copy_settings(json_t *chosen, const json_t *settings, const char *const *names, int count) {
    for (int i = 0; i < count; i++) {
        char *flag = string_format("--%s", names[i]), *key = option_key(names[i]);
        json_object_set(chosen, key, json_object_get(settings, flag));
        free(key);
        free(flag);
    }
}

static json_t *main_settings(const Trainer *t, const json_t *settings) {
    static const char *const of_adapter[] = {"lora-rank", "lora-alpha", "lora-target", "use-dora"};
    static const char *const of_all[] = {
        "optimizer",      "learning-rate", "lr-scheduler",      "lr-warmup-steps",
        "guidance-scale", "seed",          "timestep-sampling", "caption-dropout-probability"};
    json_t *chosen = json_object();
    copy_settings(chosen, settings, of_adapter, t->lora ? COUNT_OF(of_adapter) : 0);
    copy_settings(chosen, settings, of_all, COUNT_OF(of_all));
    json_object_set_new(chosen, "samples_per_step", json_integer(t->dataset.order.step_samples));
    json_object_set(chosen, "resolution", json_object_get(cache_settings(t->cache), CACHE_RESOLUTIONS));
    char *text = json_to_text(chosen, false);
    json_t *string = json_text(text);
    free(text);
    json_decref(chosen);
    return string;
}

static void set_text(json_t *metadata, const char *key, const char *text) {
    if (text && *text)
        json_object_set_new(metadata, key, json_text(text));
}

static bool is_word_byte(char byte) {
    return isalnum((unsigned char)byte) || (byte & 0x80);
}

// Whether a caption is the image's file name, as --caption-strategy filename makes it.
static bool is_file_name(const char *caption, const char *path) {
    const char *name = path_name(path), *dot = strrchr(name, '.'), *end = dot ? dot : name + strlen(name);
    for (;; caption++, name++) {
        while (*caption && !is_word_byte(*caption))
            caption++;
        while (name < end && !is_word_byte(*name))
            name++;
        if (name == end || *caption != *name)
            return name == end && !*caption;
    }
}

// The one caption of all the subject's images, or NULL if they have several.
static const char *instance_prompt(const SampleList *list) {
    const char *prompt = NULL;
    for (const Sample *sample = list->samples; sample < list->samples + list->count; sample++) {
        if (sample->regularization)
            continue;
        if (sample->caption_count > 1 || is_file_name(sample->captions[0], sample->path) ||
            (prompt && strcmp(prompt, sample->captions[0]) != 0))
            return NULL;
        prompt = sample->captions[0];
    }
    return prompt;
}

// The cache remembers `hub_id`. Where that model is not on this machine, all that can show the one at hand to
// be another is the record of a fine-tune in it.
static bool is_copy_of(const Trainer *t, const char *hub_id) {
    ModelSource *original = NULL;
    Hash own, other;
    Error absent;
    bool is_comparable = model_source_open(&(ModelOptions){.model = hub_id}, &original, &absent) &&
                         model_source_weights_fingerprint(original, "transformer", &other, &absent) &&
                         model_source_weights_fingerprint(t->source, "transformer", &own, &absent);
    model_source_close(original);
    json_t *published = builtin_model_by_hub_id(hub_id);
    const char *variant = json_string_value(json_object_get(published, "name"));
    bool is_copy = is_comparable ? hash_equal(own, other)
                                 : !tensor_files_metadata(t->base.tensors, METADATA_STEPS) &&
                                       (!variant || strcmp(variant, t->config.variant) == 0);
    json_decref(published);
    return is_copy;
}

char *result_base_model(const Trainer *t) {
    const char *remembered = cache_setting_string(t->cache, CACHE_MODEL);
    return remembered && hub_is_id(remembered) && !hub_is_id(model_source_name(t->source)) &&
                   is_copy_of(t, remembered)
               ? string_copy(remembered)
               : model_source_title(t->source);
}

static json_t *architecture(const Trainer *t) {
    json_t *variant = builtin_model_by_name(t->config.variant);
    json_t *name = json_sprintf("%s%s", json_string_value(json_object_get(variant, "architecture")),
                                t->lora ? ARCHITECTURE_OF_LORA : "");
    json_decref(variant);
    return name;
}

void result_metadata_apply(const Trainer *t, json_t *metadata) {
    const MetadataOptions *given = &t->options->metadata;
    if (t->options->model.variant)
        json_object_set_new(metadata, METADATA_ARCHITECTURE, architecture(t));
    static const char *const of_training[] = {METADATA_BASE_MODEL, METADATA_STEPS, METADATA_SETTINGS,
                                              METADATA_TRIGGER, METADATA_COMMENT};
    set_text(metadata, METADATA_COMMENT, given->comment);
    set_text(metadata, METADATA_TITLE, given->title);
    set_text(metadata, METADATA_AUTHOR, given->author);
    set_text(metadata, METADATA_DESCRIPTION, given->description);
    set_text(metadata, METADATA_LICENSE, given->license);
    set_text(metadata, METADATA_TAGS, given->tags);
    for (int i = 0; given->hides_training && i < COUNT_OF(of_training); i++)
        json_object_del(metadata, of_training[i]);
}

json_t *result_metadata(const Trainer *t, const json_t *settings) {
    json_t *metadata =
        json_pack("{s:o, s:o, s:o, s:o}", METADATA_ARCHITECTURE, architecture(t), METADATA_BASE_MODEL,
                  json_text(t->base_title), METADATA_STEPS, json_sprintf("%lld", (long long)t->at.step),
                  METADATA_SETTINGS, main_settings(t, settings));
    const char *trigger = cache_setting_string(t->cache, CACHE_TRIGGER_WORD);
    set_text(metadata, METADATA_TRIGGER, trigger ? trigger : instance_prompt(&t->dataset.samples));
    result_metadata_apply(t, metadata);
    return metadata;
}

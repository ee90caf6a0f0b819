#include "train/result_metadata.h"

#include "adapters/lora_metadata.h"
#include "base/memory.h"
#include "models/builtin.h"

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

// The one caption of all the subject's images, or NULL if they have several.
static const char *instance_prompt(const SampleList *list) {
    const char *prompt = NULL;
    for (const Sample *sample = list->samples; sample < list->samples + list->count; sample++) {
        if (sample->regularization)
            continue;
        if (sample->caption_count > 1 || (prompt && strcmp(prompt, sample->captions[0]) != 0))
            return NULL;
        prompt = sample->captions[0];
    }
    return prompt;
}

static void set_text(json_t *metadata, const char *key, const char *text) {
    if (text && *text)
        json_object_set_new(metadata, key, json_text(text));
}

static void add_training(json_t *metadata, const Trainer *t, const json_t *settings) {
    char *title = model_source_title(t->source);
    const char *trigger = cache_setting_string(t->cache, CACHE_TRIGGER_WORD);
    set_text(metadata, METADATA_BASE_MODEL, title);
    json_object_set_new(metadata, METADATA_STEPS, json_sprintf("%lld", (long long)t->at.step));
    json_object_set_new(metadata, METADATA_SETTINGS, main_settings(t, settings));
    set_text(metadata, METADATA_TRIGGER, trigger ? trigger : instance_prompt(&t->dataset.samples));
    set_text(metadata, "ss_training_comment", t->options->metadata.comment);
    free(title);
}

json_t *result_metadata(const Trainer *t, const json_t *settings) {
    const MetadataOptions *given = &t->options->metadata;
    json_t *published = builtin_model_like(t->base.config->root);
    json_t *metadata = json_pack("{s:s+}", METADATA_ARCHITECTURE,
                                 json_string_value(json_object_get(published, "architecture")),
                                 t->lora ? ARCHITECTURE_OF_LORA : "");
    if (!given->hides_training)
        add_training(metadata, t, settings);
    set_text(metadata, "modelspec.title", given->title);
    set_text(metadata, "modelspec.author", given->author);
    set_text(metadata, "modelspec.description", given->description);
    set_text(metadata, "modelspec.license", given->license);
    set_text(metadata, "modelspec.tags", given->tags);
    json_decref(published);
    return metadata;
}

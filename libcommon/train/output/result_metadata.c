#include "train/output/result_metadata.h"

#include "adapters/files/metadata.h"
#include "base/files.h"
#include "base/memory.h"
#include "models/builtin.h"
#include "train/output/settings.h"

#include <ctype.h>

static json_t *main_settings(const TrainModel *m, const TrainData *data, const json_t *settings) {
    enum { ADAPTER_FLAGS = 4 }; // these come first
    static const char *const flags[] = {"lora-rank",    "lora-alpha",        "lora-target",
                                        "use-dora",     "optimizer",         "learning-rate",
                                        "lr-scheduler", "lr-warmup-steps",   "guidance-scale",
                                        "seed",         "timestep-sampling", "caption-dropout-probability"};
    json_auto_t *chosen = json_object();
    for (int i = m->adapter ? 0 : ADAPTER_FLAGS; i < COUNT_OF(flags); i++) {
        AUTO_FREE char *key = option_key(flags[i]);
        json_object_set(chosen, key, settings_flag(settings, flags[i]));
    }
    const Recipe *recipe = &m->options->recipe;
    bool has_plus = m->adapter && recipe->loraplus_ratio != 1;
    const struct {
        const char *flag;
        bool matters;
    } others[] = {{"use-lokr", recipe->use_lokr},
                  {"lokr-factor", recipe->use_lokr},
                  {"lokr-full-matrix", recipe->use_lokr},
                  {"lokr-factor-pattern", recipe->use_lokr && recipe->lokr_factor_pattern},
                  {"rank-pattern", m->adapter && recipe->rank_pattern},
                  {"lr-pattern", recipe->lr_pattern},
                  {"loraplus-ratio", has_plus},
                  {"reg-target", data->has_regularization && recipe->reg_target == REG_TARGET_BASE},
                  {"prodigy-d-coef", recipe->optimizer == OPTIMIZER_PRODIGY && recipe->prodigy_d_coef != 1},
                  {"min-sigma", recipe->timesteps.min_sigma > 0},
                  {"max-sigma", recipe->timesteps.max_sigma < 1}};
    for (int i = 0; i < COUNT_OF(others); i++) {
        AUTO_FREE char *key = option_key(others[i].flag);
        if (others[i].matters)
            json_object_set(chosen, key, settings_flag(settings, others[i].flag));
    }
    if (data->has_class_copies)
        json_object_set_new(chosen, "preserve_class", json_true());
    AUTO_FREE char *mask_key = option_key(TEXT_MASK_FLAG);
    if (json_is_true(json_object_get(cache_settings(data->cache), CACHE_TEXT_MASKED)))
        json_object_set_new(chosen, mask_key, json_true());
    if (recipe->alpha == 0) // it is each layer's rank
        json_object_del(chosen, "lora_alpha");
    if (m->options->assistant_lora) {
        // Only its name, since the path may be private.
        AUTO_FREE char *path = path_absolute(m->options->assistant_lora);
        json_object_set_new(chosen, "assistant_lora", json_text(path_name(path)));
    }
    json_object_set_new(chosen, "samples_per_step", json_integer(data->order.step_samples));
    json_object_set(chosen, "resolution", json_object_get(cache_settings(data->cache), CACHE_RESOLUTIONS));
    AUTO_FREE char *text = json_to_text(chosen, false);
    return json_text(text);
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
    const char *name = path_name(path), *end = path + path_stem_bytes(path);
    for (;; caption++, name++) {
        while (*caption && !is_word_byte(*caption))
            caption++;
        while (name < end && !is_word_byte(*name))
            name++;
        if (name == end || *caption != *name)
            return name == end && !*caption;
    }
}

// The caption that all training images share, or NULL if they have several. Regularisation images do not
// count.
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

static json_t *architecture(const TrainModel *m) {
    json_auto_t *variant = builtin_model_by_name(m->config.variant->name);
    return json_sprintf("%s%s", json_get_string(variant, "architecture"),
                        m->adapter ? ARCHITECTURE_OF_LORA : "");
}

void result_metadata_apply(const TrainModel *m, json_t *metadata) {
    const MetadataOptions *given = &m->options->metadata;
    if (m->options->model.variant)
        json_object_set_new(metadata, METADATA_ARCHITECTURE, architecture(m));
    static const char *const training_keys[] = {METADATA_BASE_MODEL, METADATA_STEPS, METADATA_SETTINGS,
                                                METADATA_TRIGGER, METADATA_COMMENT};
    set_text(metadata, METADATA_COMMENT, given->comment);
    set_text(metadata, METADATA_TITLE, given->title);
    set_text(metadata, METADATA_AUTHOR, given->author);
    set_text(metadata, METADATA_DESCRIPTION, given->description);
    set_text(metadata, METADATA_LICENSE, given->license);
    set_text(metadata, METADATA_TAGS, given->tags);
    for (int i = 0; given->hides_training && i < COUNT_OF(training_keys); i++)
        json_object_del(metadata, training_keys[i]);
}

json_t *result_metadata(const TrainModel *m, const TrainData *data, const json_t *settings, int64_t step) {
    json_t *metadata =
        json_pack("{s:o, s:o, s:o, s:o}", METADATA_ARCHITECTURE, architecture(m), METADATA_BASE_MODEL,
                  json_text(m->title), METADATA_STEPS, json_sprintf("%lld", (long long)step),
                  METADATA_SETTINGS, main_settings(m, data, settings));
    const char *trigger = cache_setting_string(data->cache, CACHE_TRIGGER_WORD);
    set_text(metadata, METADATA_TRIGGER, trigger ? trigger : instance_prompt(&data->samples));
    result_metadata_apply(m, metadata);
    return metadata;
}

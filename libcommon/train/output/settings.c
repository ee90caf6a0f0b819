#include "train/output/settings.h"

#include "base/memory.h"
#include "checkpoint/run_folder.h"
#include "model_files/contents.h"
#include "ranks/ranks.h"

#include <math.h>

#define RANKS_KEY "ranks"

bool settings_create(const TrainModel *m, const TrainData *data, json_t **settings, Error *error) {
    Hash model, initial, assistant;
    const char *init_lora = m->options->init_lora, *assistant_lora = m->options->assistant_lora;
    if (!model_source_fingerprint(m->source, "transformer", &model, error) ||
        (init_lora && !adapter_file_hash(init_lora, &initial, error)) ||
        (assistant_lora && !adapter_file_hash(assistant_lora, &assistant, error)))
        return false;
    // The precision that was asked for, and not the one that this GPU gives, so that a run can move to
    // another GPU.
    const char *asked = m->options->runtime.mixed_precision;
    *settings =
        json_pack("{s:s, s:s, s:s, s:s, s:s, s:s, s:s, s:i}", "samples", hash_hex(data->samples.id).text,
                  "transformer", hash_hex(model).text, "VAE", cache_setting_string(data->cache, CACHE_VAE_ID),
                  "text encoders", cache_setting_string(data->cache, CACHE_TEXT_ID), SETTING_INIT_LORA,
                  init_lora ? hash_hex(initial).text : "none", "--mixed-precision",
                  strcmp(asked, "auto") == 0 ? "bf16" : asked, "precision without bf16",
                  dtype_name(DTYPE_F16), RANKS_KEY, ranks_place()->count);
    json_object_set_new(*settings, SETTING_ASSISTANT,
                        json_string(assistant_lora ? hash_hex(assistant).text : "none"));
    if (data->has_class_copies)
        json_object_set_new(
            *settings, "--reg-target of --preserve-class",
            json_string(m->options->recipe.class_copy_target == REG_TARGET_BASE ? "base" : "image"));
    json_auto_t *all = options_to_json(m->options->parsed);
    for (const Option *option = recipe_options; option->name; option++) {
        AUTO_FREE char *flag = string_format("--%s", option->name), *key = option_key(option->name);
        json_t *value = json_object_get(all, key);
        json_object_set(*settings, flag, value ? value : json_null());
    }
    return true;
}

bool settings_add_model_content(json_t *settings, const TrainModel *m, Error *error) {
    if (json_object_get(settings, SETTING_MODEL_CONTENT))
        return true;
    json_auto_t *record = json_load_kept(m->options->output_dir, RUN_RECORD_FILE);
    json_object_update(m->content_notes, json_object_get(record, RUN_NOTES_KEY));
    Hash content;
    if (!content_of_part(m->source, "transformer", m->content_notes, &content, error))
        return false;
    json_object_set_new(settings, SETTING_MODEL_CONTENT, json_string(hash_hex(content).text));
    return true;
}

json_t *settings_flag(const json_t *settings, const char *name) {
    AUTO_FREE char *flag = string_format("--%s", name);
    return json_object_get(settings, flag);
}

static json_t *default_value(const Option *option) {
    if (!option->initial)
        return option->kind == OPTION_FLAG ? json_false() : json_null();
    bool is_literal =
        option->kind == OPTION_FLAG || option->kind == OPTION_INT || option->kind == OPTION_DOUBLE;
    return is_literal ? json_loads(option->initial, JSON_DECODE_ANY, NULL) : json_string(option->initial);
}

json_t *settings_with_newer_flags(const json_t *stored, const Options *parsed) {
    json_t *settings = json_deep_copy(stored);
    if (settings && !json_object_get(settings, SETTING_ASSISTANT))
        json_object_set_new(settings, SETTING_ASSISTANT, json_string("none"));
    for (const Option *option = recipe_options; settings && option->name; option++) {
        AUTO_FREE char *flag = string_format("--%s", option->name);
        if (!json_object_get(settings, flag) && options_given(parsed, option->name))
            json_object_set_new(settings, flag, default_value(option));
    }
    return settings;
}

static bool same_value(const json_t *a, const json_t *b) {
    return json_is_number(a) && json_is_number(b) && (json_is_real(a) || json_is_real(b))
               ? json_number_value(a) == json_number_value(b)
               : json_equal(a, b);
}

static const char *const split_keys[] = {"--train-batch-size", "--gradient-accumulation-steps"};

int64_t settings_step_samples(const json_t *settings) {
    double samples = (double)json_get_int(settings, RANKS_KEY);
    for (int i = 0; i < COUNT_OF(split_keys); i++)
        samples *= fabs(json_get_number(settings, split_keys[i]));
    return saturated_i64(samples);
}

bool settings_ignore_rank_change(json_t *before, const json_t *now) {
    if (!before || json_get_int(before, RANKS_KEY) == json_get_int(now, RANKS_KEY))
        return true;
    bool is_same_step = settings_step_samples(before) == settings_step_samples(now);
    for (int i = 0; is_same_step && i < COUNT_OF(split_keys); i++)
        json_object_set(before, split_keys[i], json_object_get(now, split_keys[i]));
    json_object_del(before, RANKS_KEY);
    return is_same_step;
}

char *settings_describe_changes(const json_t *before, json_t *now) {
    char *text = NULL;
    const char *key;
    const json_t *value;
    json_object_foreach(now, key, value) {
        const json_t *old = json_object_get(before, key);
        if (!old || same_value(old, value))
            continue;
        AUTO_FREE char *was = json_to_text(old, false), *is = json_to_text(value, false);
        AUTO_FREE char *change = key[0] == '-' ? string_format("%s was %s and is now %s", key, was, is)
                                               : string_format("the %s changed", key);
        string_join(&text, ", ", change);
    }
    return text;
}

const char *settings_changed_fixed_flag(const json_t *before, const json_t *now) {
    static const char *const fixed[] = {
        "--model-type",       "--lora-rank", "--lora-target", "--use-dora",
        "--rank-pattern",     "--use-lokr",  "--lokr-factor", "--lokr-factor-pattern",
        "--lokr-full-matrix", "--optimizer", "--use-ema",     SETTING_ASSISTANT};
    for (int i = 0; i < COUNT_OF(fixed); i++)
        if (json_object_get(before, fixed[i]) &&
            !same_value(json_object_get(before, fixed[i]), json_object_get(now, fixed[i])))
            return fixed[i];
    return NULL;
}

#include "validate/setup.h"

#include "base/files.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"
#include "dataset/prompts.h"
#include "flow/encoded.h"

#include <math.h>

// Rounded down to whole tokens, as kohya does.
static int64_t round_side(int64_t px) {
    return min_i64(max_i64(px / TOKEN_PX, 1) * TOKEN_PX, MAX_PICTURE_SIDE_PX);
}

SamplerSettings setup_sampler(const Setup *setup, int64_t prompt) {
    SamplerSettings s = setup->sampler;
    json_unpack(json_array_get(setup->prompts, (size_t)prompt), "{s?I, s?I, s?I, s?F, s?F}", PROMPT_WIDTH,
                &s.width_px, PROMPT_HEIGHT, &s.height_px, PROMPT_STEPS, &s.steps, PROMPT_GUIDANCE,
                &s.guidance, PROMPT_CFG_SCALE, &s.cfg_scale);
    s.width_px = round_side(s.width_px);
    s.height_px = round_side(s.height_px);
    s.steps = min_i64(max_i64(s.steps, 1), MAX_SAMPLING_STEPS);
    s.guidance = setup->config.has_guidance ? s.guidance : 0;
    s.cfg_scale = fmax(s.cfg_scale, 1);
    return s;
}

// Without --validation-resolution, the largest training resolution.
static bool choose_size(const ValidateOptions *o, const json_t *settings, SamplerSettings *s, Error *error) {
    if (o->size)
        return parse_picture_size(o->size, &s->width_px, &s->height_px, error);
    const json_t *cached = json_object_get(settings, CACHE_RESOLUTIONS);
    IntList given = o->training_resolutions;
    int64_t side = given.count ? 0 : json_integer_value(json_array_get(cached, json_array_size(cached) - 1));
    for (int64_t i = 0; i < given.count; i++)
        side = max_i64(side, given.items[i]);
    s->width_px = s->height_px = side - side % TOKEN_PX;
    return s->width_px ||
           fail_usage(error,
                      "there is no cache at %s to take the size from; give --cache, or --resolution 1024",
                      o->common.cache);
}

// A full fine-tune's folder holds only a transformer, so the scheduler comes from the cache's model,
// unless the folder's own variant gives one.
static ModelSource *source_of_scheduler(Setup *setup) {
    const char *folder = model_source_name(setup->source);
    const JsonFile *own;
    Error absent;
    if (!path_is_directory(folder) || directory_has(folder, "scheduler") ||
        model_source_config(setup->source, "scheduler", &own, &absent))
        return setup->source;
    ModelOptions cached = {0};
    model_options_recall(&cached, cache_settings(setup->cache));
    return model_source_open(&cached, &setup->cached_model, &absent) ? setup->cached_model : setup->source;
}

static bool read_schedule(Setup *setup, SigmaSchedule *schedule, Error *error) {
    ModelSource *source = source_of_scheduler(setup);
    json_auto_t *listed = model_source_index_value(source, "sample_sigmas");
    return model_source_config(source, "scheduler", &setup->scheduler, error) &&
           sigma_schedule_read(setup->scheduler, schedule, error) &&
           sigma_schedule_list(listed, model_source_name(source), schedule, error);
}

static bool choose_sampler(Setup *setup, Error *error) {
    const ValidateOptions *o = setup->options;
    const TransformerConfig *config = &setup->config;
    SamplerSettings *s = &setup->sampler;
    if (!o->runtime.plan && !read_schedule(setup, &s->schedule, error))
        return false;
    s->steps = o->steps                   ? o->steps
               : s->schedule.listed_steps ? s->schedule.listed_steps
                                          : config->variant->sampling_steps;
    s->guidance =
        options_given(o->parsed, "validation-guidance") ? o->guidance : config->variant->sampling_guidance;
    s->cfg_scale = options_given(o->parsed, "validation-guidance-real") ? o->cfg_scale
                   : config->has_guidance                               ? 1
                                                                        : s->guidance;
    s->schedule.ends_at_table_minimum = config->architecture->sampling_ends_at_table_minimum;
    s->schedule.log_shift = config->architecture->sampling_log_shift;
    if (s->schedule.dynamic && config->variant->sampling_log_shift != 0)
        s->schedule.line.base_log_shift = s->schedule.line.max_log_shift =
            config->variant->sampling_log_shift;
    for (int64_t i = 0; i < max_i64(setup->prompt_count, 1); i++) {
        SamplerSettings own = setup_sampler(setup, i);
        if (!transformer_check_size(config, own.width_px, own.height_px, error))
            return false;
    }
    return true;
}

// Opens the model if its transformer has this fingerprint, and otherwise returns NULL.
static ModelSource *open_if_same(ModelOptions model, const Cache *cache, const char *transformer) {
    model_options_recall(&model, cache_settings(cache));
    ModelSource *source = NULL;
    Hash own;
    Error other;
    if (model_source_open(&model, &source, &other) &&
        model_source_fingerprint(source, "transformer", &own, &other) &&
        !strcmp(hash_hex(own).text, transformer))
        return source;
    model_source_close(source);
    return NULL;
}

// A run may have been trained on another model than the cache's, or the cache may have been prepared again
// since. The model options that no flag sets then come from the run's config.
static ModelOptions model_of_run(Setup *setup, const char *run) {
    const ModelOptions *given = &setup->options->model;
    const Cache *cache = setup->cache;
    json_auto_t *record = run && cache ? json_load_kept(run, RUN_RECORD_FILE) : NULL;
    const char *transformer = json_get_string(json_object_get(record, "settings"), "transformer");
    if (!transformer)
        return *given;
    const json_t *config = setup->run_config = json_load_kept(run, RUN_CONFIG_FILE);
    ModelOptions model = *given;
    const char **vae = &model.parts[PART_VAE];
    ModelSource *source = open_if_same(model, cache, transformer);
    if (!source && !given->model) {
        model.model = json_get_string(config, "model");
        *vae = *vae ? *vae : json_get_string(config, "vae");
        source = open_if_same(model, cache, transformer);
        // Training needs no VAE, so the run's model may have none.
        if (source && !model_source_tensors_if_any(source, "vae") && !given->parts[PART_VAE]) {
            const char *separate = cache_setting_string(cache, model_parts[PART_VAE].setting);
            *vae = separate ? separate : cache_setting_string(cache, CACHE_MODEL);
        }
    }
    if (!source)
        return *given;
    // Another folder with the same transformer may state a variant of its own.
    const char *trained_on = json_get_string(config, "model");
    bool is_other_folder = !trained_on || strcmp(trained_on, model_source_name(source)) != 0;
    if (!model.variant && !(is_other_folder && model_source_states_variant(source)))
        model.variant = json_get_string(config, "model_variant");
    model_source_close(source);
    return model;
}

bool setup_open(Setup *setup, const char *run, Error *error) {
    const ValidateOptions *o = setup->options;
    bool plans = o->runtime.plan;
    const json_t *settings = NULL;
    if (!plans || cache_exists(o->common.cache)) {
        setup->cache = cache_open(o->common.cache, CACHE_READ, error);
        if (!setup->cache)
            return false;
        settings = cache_settings(setup->cache);
    }
    if (!plans && !json_get_int(settings, CACHE_TEXT_TOKENS))
        return fail(error, "cache %s has no encoded text; run dit-text-encode --validation-prompt TEXT",
                    o->common.cache);
    setup->prompts = o->own_prompts ? json_incref(o->own_prompts) : prompts_of_cache(settings);
    setup->prompt_count = (int64_t)json_array_size(setup->prompts);
    setup->draws = setup->prompt_count && (o->dump || !o->dump_loss);
    ModelOptions model = model_of_run(setup, run);
    // A loss needs only the transformer.
    if (!choose_size(o, settings, &setup->sampler, error) ||
        !open_transformer(&model, setup->cache, &setup->source, &setup->config, error) ||
        ((plans || setup->draws) && !choose_sampler(setup, error)))
        return false;
    return plans || (cache_matches_transformer(setup->cache, &setup->config, error) &&
                     model_source_fingerprint(setup->source, "transformer", &setup->fingerprint, error));
}

bool setup_allow_pairs(Setup *setup, Error *error) {
    if (setup->draws || (setup->options->dump_loss && !setup->options->dump))
        return true;
    setup->draws = true;
    return choose_sampler(setup, error);
}

void setup_close(Setup *setup) {
    json_decref(setup->prompts);
    json_decref(setup->run_config);
    model_source_close(setup->source);
    model_source_close(setup->cached_model);
    cache_close(setup->cache);
}

bool setup_differs_from_run(const Setup *setup, const ResultsIndex *index) {
    const char *trained_on = results_index_base_model(index);
    return trained_on && strcmp(trained_on, hash_hex(setup->fingerprint).text) != 0;
}

bool setup_previews_run(const Setup *setup, const ResultsIndex *index) {
    const Variant *variant = setup->config.variant;
    return variant->same_layers_as && variant->training_warning && setup_differs_from_run(setup, index);
}

char *setup_model_label(const Setup *setup, const ResultsIndex *index) {
    const Variant *variant = setup->config.variant;
    return setup_differs_from_run(setup, index) ? model_source_title(setup->source)
           : variant->same_layers_as            ? string_copy(variant->name)
                                                : NULL;
}

#include "validate/setup.h"

#include "base/files.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"
#include "dataset/prompts.h"
#include "flow/encoded.h"

static bool choose_size(const Setup *setup, SamplerSettings *s, Error *error) {
    const ValidateOptions *o = setup->recipe.options;
    if (o->size)
        return parse_picture_size(o->size, &s->width_px, &s->height_px, error);
    const json_t *cached =
        setup->cache ? json_object_get(cache_settings(setup->cache), CACHE_RESOLUTIONS) : NULL;
    int64_t side = o->training_resolutions.count
                       ? 0
                       : json_integer_value(json_array_get(cached, json_array_size(cached) - 1));
    for (int64_t i = 0; i < o->training_resolutions.count; i++)
        side = max_i64(side, o->training_resolutions.items[i]);
    s->width_px = s->height_px = side - side % TOKEN_PX;
    return s->width_px ||
           fail_usage(error,
                      "there is no cache at %s to take the size from; give --cache, or --resolution 1024",
                      o->common.cache);
}

// A full fine-tune's folder holds only a transformer, so the cache's model lends its scheduler.
static ModelSource *source_of_scheduler(Setup *setup) {
    const char *folder = model_source_name(setup->source);
    if (!path_is_directory(folder) || directory_has(folder, "scheduler"))
        return setup->source;
    ModelOptions cached = {0};
    Error absent;
    model_options_recall(&cached, cache_settings(setup->cache));
    return model_source_open(&cached, &setup->cached_model, &absent) ? setup->cached_model : setup->source;
}

static bool choose_sampler(Setup *setup, const Options *parsed, Error *error) {
    const ValidateOptions *o = setup->recipe.options;
    const TransformerConfig *config = &setup->config;
    SamplerSettings *s = &setup->recipe.sampler;
    if (!o->runtime.plan &&
        !(model_source_config(source_of_scheduler(setup), "scheduler", &setup->scheduler, error) &&
          sigma_schedule_read(setup->scheduler, &s->schedule, error)))
        return false;
    s->steps = o->steps ? o->steps : config->variant->sampling_steps;
    s->guidance =
        options_given(parsed, "validation-guidance") ? o->guidance : config->variant->sampling_guidance;
    s->cfg_scale = options_given(parsed, "validation-guidance-real") ? o->cfg_scale
                   : config->has_guidance                            ? 1
                                                                     : s->guidance;
    s->schedule.ends_at_table_minimum = config->architecture->sampling_ends_at_table_minimum;
    for (size_t i = 0; i == 0 || i < json_array_size(setup->recipe.prompts); i++) {
        SamplerSettings own = recipe_sampler(&setup->recipe, json_array_get(setup->recipe.prompts, i));
        if (!transformer_check_size(config, own.width_px, own.height_px, error))
            return false;
    }
    return true;
}

// NULL unless the model has the transformer of that fingerprint.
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

// A run may have been trained on another model than the cache's, or the cache prepared again since. What the
// flags leave open then comes from the run's `config`, which outlives the result.
static ModelOptions model_of_run(const ModelOptions *given, const Cache *cache, const json_t *record,
                                 const json_t *config) {
    const char *transformer = json_get_string(json_object_get(record, "settings"), "transformer");
    if (!transformer || !cache)
        return *given;
    ModelOptions model = *given;
    ModelSource *source = open_if_same(model, cache, transformer);
    if (!source && !given->model) {
        model.model = json_get_string(config, "model");
        model.parts[PART_VAE] =
            model.parts[PART_VAE] ? model.parts[PART_VAE] : json_get_string(config, "vae");
        source = open_if_same(model, cache, transformer);
        // Training needs no VAE, so the run's model may have none.
        if (source && !model_source_tensors_if_any(source, "vae") && !given->parts[PART_VAE]) {
            const char *separate = cache_setting_string(cache, model_parts[PART_VAE].setting);
            model.parts[PART_VAE] = separate ? separate : cache_setting_string(cache, CACHE_MODEL);
        }
    }
    if (!source)
        return *given;
    model_source_close(source);
    model.variant = model.variant ? model.variant : json_get_string(config, "model_variant");
    return model;
}

static bool open_model(Setup *setup, const char *run, Error *error) {
    json_auto_t *record = run ? json_load_kept(run, RUN_RECORD_FILE) : NULL;
    setup->run_config = run ? json_load_kept(run, RUN_CONFIG_FILE) : NULL;
    ModelOptions model = model_of_run(&setup->recipe.options->model, setup->cache, record, setup->run_config);
    return open_transformer(&model, setup->cache, &setup->source, &setup->config, error);
}

bool setup_open(Setup *setup, const ValidateOptions *o, const Options *parsed, const char *run,
                Error *error) {
    bool plans = o->runtime.plan;
    *setup = (Setup){.recipe = {o, .config = &setup->config}};
    PictureRecipe *recipe = &setup->recipe;
    if (!plans || cache_exists(o->common.cache)) {
        recipe->cache = setup->cache = cache_open(o->common.cache, CACHE_READ, error);
        if (!setup->cache)
            return false;
    }
    int64_t text_tokens = setup->cache ? cache_setting_integer(setup->cache, CACHE_TEXT_TOKENS) : 0;
    if (!plans && !text_tokens)
        return fail(error, "cache %s has no encoded text; run dit-text-encode --validation-prompt TEXT",
                    o->common.cache);
    recipe->prompts = o->own_prompts ? json_incref(o->own_prompts)
                                     : prompts_of_cache(setup->cache ? cache_settings(setup->cache) : NULL);
    // A loss needs only the transformer.
    if (!choose_size(setup, &recipe->sampler, error) || !open_model(setup, run, error) ||
        ((plans || recipe_draws(recipe)) && !choose_sampler(setup, parsed, error)))
        return false;
    recipe->sampler.text_tokens = text_tokens ? text_tokens : setup->config.text_tokens;
    return plans || (cache_matches_transformer(setup->cache, &setup->config, error) &&
                     model_source_fingerprint(setup->source, "transformer", &recipe->model, error));
}

void setup_close(Setup *setup) {
    json_decref(setup->recipe.prompts);
    json_decref(setup->run_config);
    model_source_close(setup->source);
    model_source_close(setup->cached_model);
    cache_close(setup->cache);
    *setup = (Setup){0};
}

#include "validate/validate.h"

#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/progress.h"
#include "base/tool.h"
#include "checkpoint/run_folder.h"
#include "flow/encoded.h"
#include "validate/pictures.h"
#include "validate/prompts.h"
#include "validate/renderer.h"

typedef struct {
    const ValidateOptions *options;
    const Options *parsed;
    SubjectList subjects;
    json_t *locks; // for each validation folder that was tried: its lock, or -1 if another copy holds it
    Cache *cache;
    ModelSource *source;
    TransformerConfig config;
    PictureRecipe recipe;
    PictureList pictures;
    Renderer renderer;
    Progress progress;
} Validation;

// Sets `*ours` unless another copy is at work there. A folder that does not exist yet is made only if
// `create`.
static bool lock_folder(Validation *v, const char *folder, bool create, bool *ours, Error *error) {
    *ours = true;
    if (!create && !path_is_directory(folder))
        return true;
    if (!directory_create(folder, error))
        return false;
    char *real = realpath(folder, NULL), *path = path_join(real ? real : folder, ".lock");
    HashText key = hash_hex(hash_bytes(path, (int64_t)strlen(path)));
    const json_t *known = json_object_get(v->locks, key.text);
    int lock = known ? (int)json_integer_value(known) : -1;
    bool ok = known || file_lock(path, false, &lock, error);
    json_object_set_new(v->locks, key.text, json_integer(lock));
    *ours = lock >= 0 || v->options->dump;
    free(real);
    free(path);
    return ok;
}

static bool choose_size(Validation *v, SamplerSettings *s, Error *error) {
    const ValidateOptions *o = v->options;
    if (o->size)
        return parse_picture_size(o->size, &s->width_px, &s->height_px, error);
    const json_t *cached = v->cache ? json_object_get(cache_settings(v->cache), CACHE_RESOLUTIONS) : NULL;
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

static bool open_model(Validation *v, Error *error) {
    const ValidateOptions *o = v->options;
    if (!o->runtime.plan || cache_exists(o->common.cache)) {
        v->cache = cache_open(o->common.cache, CACHE_READ, error);
        if (!v->cache)
            return false;
    }
    int64_t text_tokens = v->cache ? cache_setting_integer(v->cache, CACHE_TEXT_TOKENS) : 0;
    if (!o->runtime.plan && !text_tokens)
        return fail(error, "cache %s has no encoded text; run dit-text-encode --validation-prompt TEXT",
                    o->common.cache);
    SamplerSettings *s = &v->recipe.sampler;
    const JsonFile *scheduler;
    if (!choose_size(v, s, error) || !open_transformer(&o->model, v->cache, &v->source, &v->config, error) ||
        !model_source_config(v->source, "scheduler", &scheduler, error) ||
        !sigma_schedule_read(scheduler, &s->schedule, error))
        return false;
    s->text_tokens = text_tokens ? text_tokens : v->config.text_tokens;
    s->steps = o->steps ? o->steps : v->config.sampling_steps;
    s->guidance = options_given(v->parsed, "validation-guidance") ? o->guidance : v->config.sampling_guidance;
    s->schedule.ends_at_table_minimum = v->config.family->has_static_shift;
    if (sampler_prompt_count(&v->config, s) > 1)
        v->recipe.negative_prompt = o->negative_prompt ? o->negative_prompt : "";
    return transformer_check_size(&v->config, s->width_px, s->height_px, error);
}

static bool open_renderer(Validation *v, Error *error) {
    StringList adapters = {0};
    for (int64_t i = 0; i < v->pictures.count; i++) {
        const char *adapter = v->pictures.items[i].subject->adapter;
        if (adapter && !(adapters.count && adapters.items[adapters.count - 1] == adapter))
            APPEND(adapters.items, adapters.count, adapter);
    }
    bool ok = renderer_open(&v->renderer, &v->options->runtime, v->source, &v->config, v->recipe.sampler,
                            adapters, error);
    free(adapters.items);
    return ok;
}

static void warn_of_other_model(const Validation *v, const char *run) {
    char *path = path_join(run, RUN_RECORD_FILE);
    json_t *record = json_load_file(path, 0, NULL);
    const char *trained_on =
        json_string_value(json_object_get(json_object_get(record, "settings"), "transformer"));
    if (trained_on && strcmp(trained_on, hash_hex(v->recipe.model).text) != 0)
        log_warning("%s was trained on another transformer than that of %s; --model chooses it", run,
                    model_source_name(v->source));
    json_decref(record);
    free(path);
}

static bool list_pictures(Validation *v, Error *error) {
    v->recipe.options = v->options;
    v->recipe.cache = v->cache;
    const char *last_run = "";
    for (int64_t i = 0; i < (v->options->dump ? 1 : v->subjects.count); i++) {
        const Subject *subject = &v->subjects.items[i];
        int64_t before = v->pictures.count;
        bool ours;
        if (!lock_folder(v, subject->validation, false, &ours, error) ||
            (ours && !pictures_add(&v->pictures, &v->recipe, subject, error)))
            return false;
        if (v->pictures.count > before && subject->run && strcmp(subject->run, last_run) != 0) {
            last_run = subject->run;
            warn_of_other_model(v, last_run);
        }
    }
    return true;
}

static bool after_step(void *context, Error *error) {
    Validation *v = context;
    progress_update(&v->progress, v->progress.done + 1, NULL);
    return !tool_stop_requested() ||
           fail_try_again(error, "stopped by a signal; run again to render the rest");
}

static bool render(Validation *v, const Picture *picture, const Picture **loaded, Error *error) {
    const Subject *subject = picture->subject;
    const char *dump = v->options->dump;
    bool ours;
    if (!lock_folder(v, subject->validation, true, &ours, error))
        return false;
    if (!ours || (!dump && path_exists(picture->path)))
        return true;
    bool in_place = *loaded && (*loaded)->subject == subject && (*loaded)->scale == picture->scale;
    *loaded = picture;
    if (!in_place && !renderer_use(&v->renderer, subject->model, subject->adapter, picture->scale, error))
        return false;
    // Only now, so that loading the model does not count in the rate.
    if (!v->progress.label)
        v->progress = progress_start("sampling", "steps", 0, v->pictures.count * v->recipe.sampler.steps);
    if (!renderer_draw(&v->renderer, v->cache, (const char *[]){picture->prompt, v->recipe.negative_prompt},
                       (uint64_t)v->options->seed, after_step, v, error) ||
        (dump && !renderer_write_dump(&v->renderer, dump, error)) ||
        !directory_create(subject->pictures, error) ||
        !renderer_write_png(&v->renderer, picture->path, error))
        return false;
    log_result(json_pack("{s:o, s:o, s:o, s:o, s:f}", "path", json_text(picture->path), "adapter",
                         json_text(subject->model ? subject->model : subject->adapter), "step",
                         subject->step < 0 ? json_null() : json_integer(subject->step), "prompt",
                         json_text(picture->prompt), "lora_scale", picture->scale),
               "%s", picture->path);
    return true;
}

static bool render_all(Validation *v, Error *error) {
    if (!open_renderer(v, error))
        return false;
    tool_catch_stop_signals();

    const Picture *loaded = NULL;
    bool ok = true;
    for (int64_t i = 0; ok && i < v->pictures.count; i++)
        ok = render(v, &v->pictures.items[i], &loaded, error);
    progress_finish(&v->progress);
    return ok;
}

static bool any_unlocked(Validation *v, bool *any, Error *error) {
    *any = false;
    for (int64_t i = 0; !*any && i < v->subjects.count; i++)
        if (!lock_folder(v, v->subjects.items[i].validation, false, any, error))
            return false;
    return true;
}

static bool validate(Validation *v, Error *error) {
    const ValidateOptions *o = v->options;
    if (o->runtime.plan)
        return open_model(v, error) && open_renderer(v, error) &&
               runtime_print_plan(v->renderer.runtime, v->renderer.sampler.graph, 1, 1, o->common.json,
                                  error);
    bool has_work;
    if (!subjects_find(o, &v->subjects, error) || !any_unlocked(v, &has_work, error))
        return false;
    if (o->dump && (o->targets.count > 1 || !has_work))
        return fail_usage(error, "--dump renders one adapter; name one run, checkpoint or adapter file");
    if (!has_work)
        return true;
    return open_model(v, error) && cache_matches_transformer(v->cache, &v->config, error) &&
           model_source_fingerprint(v->source, "transformer", &v->recipe.model, error) &&
           validation_prompts(o, v->cache, &v->recipe.prompts, error) &&
           (!v->recipe.negative_prompt ||
            require_negative_prompt(o, v->cache, v->recipe.negative_prompt, error)) &&
           list_pictures(v, error) && (!v->pictures.count || render_all(v, error));
}

bool validate_main(const ValidateOptions *options, const Options *parsed, Error *error) {
    Validation v = {options, parsed, .locks = json_object()};
    bool ok = validate(&v, error);
    renderer_close(&v.renderer);
    pictures_release(&v.pictures);
    free(v.recipe.prompts.items);
    model_source_close(v.source);
    cache_close(v.cache);
    const char *key;
    const json_t *lock;
    json_object_foreach(v.locks, key, lock) {
        file_unlock((int)json_integer_value(lock));
    }
    json_decref(v.locks);
    subjects_release(&v.subjects);
    return ok;
}

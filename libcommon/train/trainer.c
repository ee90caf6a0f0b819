#include "train/trainer.h"

#include "adapters/files/load.h"
#include "base/log.h"
#include "base/memory.h"
#include "dataset/sources/config_record.h"
#include "flow/encoded.h"
#include "flow/text_lengths.h"
#include "model_files/provenance.h"
#include "train/loss_scale.h"
#include "train/output/inherit.h"
#include "train/resolve_options.h"

static bool needs_no_data(const TrainOptions *o) {
    return o->runtime.plan || o->benchmark;
}

static bool has_resolution(const json_t *cached, int64_t resolution) {
    for (size_t i = 0; i < json_array_size(cached); i++)
        if (json_integer_value(json_array_get(cached, i)) == resolution)
            return true;
    return false;
}

// These flags belong to the preparing tools, and reach the trainer through a shared config file.
static bool check_prepared_as_asked(const Trainer *t, Error *error) {
    const TrainOptions *o = t->options;
    for (int64_t i = 0; i < o->resolutions.count; i++)
        if (!has_resolution(json_object_get(cache_settings(t->cache), CACHE_RESOLUTIONS),
                            o->resolutions.items[i]))
            return fail_usage(
                error,
                "--resolution %lld is not what cache %s was prepared at; run dit-bucket with it, "
                "then dit-vae-encode",
                (long long)o->resolutions.items[i], o->common.cache);
    if (options_given(o->parsed, TEXT_MASK_FLAG) &&
        o->masks_texts != json_is_true(json_object_get(cache_settings(t->cache), CACHE_TEXT_MASKED)))
        log_warning("--" TEXT_MASK_FLAG " has no effect until dit-text-encode is run with it: the texts in "
                    "cache %s are %smasked",
                    o->common.cache, o->masks_texts ? "not " : "");
    int64_t cached_tokens =
        cache_setting_integer(t->cache, CACHE_TEXT_TOKENS) - t->model.config.fixed_text_tokens;
    // With an encoder left out, the length that the cache was given has no effect on its texts.
    int64_t chosen_tokens = cache_setting_integer(t->cache, CACHE_MAX_SEQUENCE_LENGTH);
    if (o->text_tokens && o->text_tokens != cached_tokens && o->text_tokens != chosen_tokens)
        return fail_usage(error,
                          "--max-sequence-length is %lld, but cache %s has %lld; run dit-text-encode with it",
                          (long long)o->text_tokens, o->common.cache, (long long)cached_tokens);
    return true;
}

static bool read_reference_flag(const Trainer *t, ReferenceSizes *references, Error *error) {
    IntList sides = t->options->reference_resolutions;
    const TransformerConfig *config = &t->model.config;
    if (sides.count > config->variant->most_references)
        return fail_usage(error,
                          "--reference-resolution gives %lld reference%s, and %s takes %s%d%s%s; leave some "
                          "out, or plan for another model",
                          (long long)sides.count, sides.count == 1 ? "" : "s", config->variant->name,
                          config->variant->most_references ? "at most " : "",
                          config->variant->most_references, config->variant->why_no_references ? ": " : "",
                          config->variant->why_no_references ? config->variant->why_no_references : "");
    *references = (ReferenceSizes){.count = (int)sides.count};
    for (int i = 0; i < references->count; i++) {
        if (sides.items[i] % TOKEN_PX)
            return fail_usage(error, "--reference-resolution %lld is not a multiple of %d; round it",
                              (long long)sides.items[i], TOKEN_PX);
        references->sizes[i].width_px = references->sizes[i].height_px = (int32_t)sides.items[i];
    }
    return true;
}

static bool open_random_data(Trainer *t, Error *error) {
    const TrainOptions *o = t->options;
    ReferenceSizes references;
    if (!read_reference_flag(t, &references, error))
        return false;
    AUTO_FREE Bucket *buckets = NEW(Bucket, o->resolutions.count + 1);
    int64_t count = 0;
    for (const int64_t *side = o->resolutions.items; side < o->resolutions.items + o->resolutions.count;
         side++) {
        if (*side % TOKEN_PX)
            return fail_usage(error, "--resolution %lld is not a multiple of %d; round it", (long long)*side,
                              TOKEN_PX);
        // A benchmark times the largest alone.
        if (!count || !o->benchmark)
            buckets[count++] = (Bucket){*side, *side, references};
        else if (*side > buckets[0].width_px)
            buckets[0] = (Bucket){*side, *side, references};
    }
    const TransformerConfig *config = &t->model.config;
    int64_t text_length = text_lengths_of(NULL, config, o->text_tokens).most;
    if (!count) {
        buckets[count++] = t->data.largest;
        // Where captions have their own lengths, --max-sequence-length is only a limit.
        if (!o->text_tokens || config->architecture->least_text_rows)
            text_length = t->data.longest_text;
        data_release(&t->data);
    }
    t->data = data_random(config, &o->recipe, buckets, count, text_length);
    return true;
}

// A config file gives --resolution to every tool. Once the cache is prepared so, it tells more of the run.
static bool takes_sizes_from_flags(const Trainer *t) {
    const TrainOptions *o = t->options;
    if (!needs_no_data(o) || !o->resolutions.count)
        return false;
    if (!t->cache || o->benchmark || options_typed(o->parsed, "resolution") ||
        options_typed(o->parsed, "max-sequence-length") || options_typed(o->parsed, "reference-resolution"))
        return true;
    const json_t *cached = json_object_get(cache_settings(t->cache), CACHE_RESOLUTIONS);
    for (int64_t i = 0; i < o->resolutions.count; i++)
        if (!has_resolution(cached, o->resolutions.items[i]))
            return true;
    return false;
}

static bool open_model_and_data(Trainer *t, Error *error) {
    TrainOptions *o = t->options;
    bool shapes_only = needs_no_data(o), has_cache = cache_exists(o->common.cache);
    if (shapes_only && !has_cache && !o->resolutions.count)
        return fail_usage(
            error, "there is no cache at %s to take the sizes from; give --cache, or --resolution 1024",
            o->common.cache);
    if (!config_record_check(o->common.cache, o->parsed, shapes_only, error))
        return false;
    if (!shapes_only || has_cache) {
        t->cache = cache_open(o->common.cache, CACHE_READ, error);
        if (!t->cache || !resolve_options_from_dataset(o, t->cache, error))
            return false;
    }
    if (!shapes_only && !cache_setting_string(t->cache, CACHE_MODEL))
        return fail(
            error,
            "nothing in cache %s is encoded yet; run dit-vae-encode --model MODEL, then dit-text-encode",
            o->common.cache);
    if (!open_transformer(&o->model, t->cache, &t->model.source, &t->model.config, error))
        return false;
    if (takes_sizes_from_flags(t))
        return open_random_data(t, error);
    options_unused(o->parsed, "reference-resolution",
                   "where the cache gives the sizes; add --plan and --resolution");
    if (!data_open(&t->data, t->cache, &t->model.config, &o->recipe, shapes_only, o->text_tokens, error))
        return false;
    return o->benchmark ? open_random_data(t, error)
                        : shapes_only || (check_prepared_as_asked(t, error) &&
                                          provenance_check(t->cache, &o->model, error));
}

static void build_graphs(Trainer *t, int64_t micro_batch, bool fuses_update, PassesWanted wanted) {
    step_graphs_build(
        &t->graphs, (StepSpec){&t->model, &t->data, &t->options->recipe, micro_batch, fuses_update}, wanted);
    t->model.adapter = t->graphs.adapter;
}

bool trainer_open(Trainer *t, TrainOptions *options, Error *error) {
    *t = (Trainer){options, .model = {options, .content_notes = json_object()}};
    TrainModel *m = &t->model;
    if (!open_model_and_data(t, error))
        return false;
    m->references = most_references_of(t->data.samples.samples, t->data.samples.count);
    for (int i = 0; i < t->data.bucket_count; i++)
        if (!transformer_check_size(&m->config, t->data.buckets[i].width_px, t->data.buckets[i].height_px,
                                    error))
            return false;
    if (options->init_lora && (!adapter_file_open(options->init_lora, m->config.family, &m->initial, error) ||
                               !resolve_options_from_adapter(options, &m->initial, error)))
        return false;
    if (options->assistant_lora &&
        !assistant_file_open(options->assistant_lora, m->config.family, &m->assistant, error))
        return false;
    if ((!needs_no_data(options) && !train_model_open_weights(m, t->cache, error)) ||
        !runtime_open(&options->runtime, &m->runtime, error))
        return false;
    m->stored = model_source_tensors_if_any(m->source, "transformer");
    t->inheritable = inheritable_options(options->parsed);
    if (!resolve_options(options, &t->data, error))
        return false;
    t->stepper = stepper_create(m, &t->data, &t->graphs);
    build_graphs(t, options->recipe.batch_size, false, LARGEST_PASS);
    if (m->adapter && m->initial.layer_count == m->adapter->layer_count)
        options_unused(options->parsed, "lora-init", "when --init-lora gives every layer");
    return step_graphs_check_targets(&t->graphs, error) && train_model_bind(m, error) &&
           (!options->init_lora ||
            (adapter_file_check(&m->initial, m->adapter,
                                "give an adapter for this model, and a --lora-target that covers it",
                                error) &&
             adapter_file_check_kept(&m->initial, m->adapter, error)));
}

void trainer_close(Trainer *t) {
    stepper_release(&t->stepper);
    step_graphs_release(&t->graphs);
    train_model_close(&t->model);
    data_release(&t->data);
    json_decref(t->inheritable);
    free(t->options->run_name);
    cache_close(t->cache);
}

bool trainer_plan(Trainer *t, JobNeeds job, Error *error) {
    step_graphs_release(&t->graphs);
    BatchRequest request = batch_request(&t->model, &t->data, t->cache, job);
    BatchPlan plan = batch_plan_choose(&request);
    build_graphs(t, plan.micro_batch, plan.fuses_update, EVERY_PASS);
    RuntimeNeeds needs = batch_plan_needs(&request, &plan, &t->graphs);
    bool ok = train_model_bind(&t->model, error) && runtime_plan(t->model.runtime, &needs, error);
    free(plan.remedy);
    return ok;
}

bool trainer_start(Trainer *t, const Checkpoint *checkpoint, Error *error) {
    const TrainModel *m = &t->model;
    runtime_log_plan(m->runtime, t->graphs.largest);
    if (checkpoint)
        t->stepper.at = checkpoint->at;
    if (!stepper_start_loader(&t->stepper, error) || !runtime_start(m->runtime, error) ||
        !loss_scale_start(m->runtime, data_most_step_tokens(&t->data) * m->config.token_width, error))
        return false;
    if (checkpoint)
        return checkpoint_restore(checkpoint, m->runtime, error);
    return (!m->adapter || adapter_load(m->adapter, m->runtime,
                                        &(AdapterSource){&m->initial, 1, (uint64_t)t->options->recipe.seed,
                                                         t->options->recipe.lora_init},
                                        error)) &&
           optimizer_start(&t->graphs.optimizer, error);
}

#include "train/trainer.h"

#include "adapters/files/load.h"
#include "adapters/files/metadata.h"
#include "base/files.h"
#include "base/inputs.h"
#include "base/log.h"
#include "base/memory.h"
#include "flow/encoded.h"
#include "model_files/hub.h"
#include "model_files/provenance.h"
#include "models/builtin.h"
#include "models/variant.h"
#include "train/dataset_options.h"
#include "train/loss_scale.h"
#include "train/output/inherit.h"
#include "train/passes.h"

enum { FULL_CHECKPOINTS_KEPT = 2 };
enum { DEFAULT_STEPS = 1000, DEFAULT_BENCHMARK_STEPS = 6 };

static bool needs_no_data(const TrainOptions *o) {
    return o->runtime.plan || o->benchmark;
}

static bool has_resolution(const json_t *cached, int64_t resolution) {
    for (size_t i = 0; i < json_array_size(cached); i++)
        if (json_integer_value(json_array_get(cached, i)) == resolution)
            return true;
    return false;
}

// These two flags belong to the preparing tools, and reach the trainer through a shared config file.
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
    int64_t cached_tokens = t->dataset.text_tokens - t->config.clip_tokens;
    // Without T5, the length that the cache was given has no effect on its texts.
    int64_t chosen_tokens = cache_setting_integer(t->cache, CACHE_MAX_SEQUENCE_LENGTH);
    if (o->text_tokens && o->text_tokens != cached_tokens && o->text_tokens != chosen_tokens)
        return fail_usage(error,
                          "--max-sequence-length is %lld, but cache %s has %lld; run dit-text-encode with it",
                          (long long)o->text_tokens, o->common.cache, (long long)cached_tokens);
    return true;
}

static bool open_random_data(Trainer *t, Error *error) {
    const TrainOptions *o = t->options;
    Bucket bucket = {0};
    for (int64_t i = 0; i < o->resolutions.count; i++)
        bucket.width_px = bucket.height_px = max_i64(bucket.width_px, o->resolutions.items[i]);
    if (bucket.width_px % TOKEN_PX)
        return fail_usage(error, "--resolution %lld is not a multiple of %d; round it",
                          (long long)bucket.width_px, TOKEN_PX);
    int64_t text_tokens = t->config.text_tokens;
    if (!bucket.width_px) {
        bucket = t->dataset.buckets[t->dataset.largest_bucket];
        text_tokens = t->dataset.text_tokens;
        dataset_release(&t->dataset);
    }
    t->dataset = dataset_random(&t->config, &o->recipe, bucket,
                                o->text_tokens ? t->config.clip_tokens + o->text_tokens : text_tokens);
    return true;
}

static bool open_model_and_data(Trainer *t, const Options *parsed, Error *error) {
    TrainOptions *o = t->options;
    bool shapes_only = needs_no_data(o), has_cache = cache_exists(o->common.cache);
    if (shapes_only && !has_cache && !o->resolutions.count)
        return fail_usage(
            error, "there is no cache at %s to take the sizes from; give --cache, or --resolution 1024",
            o->common.cache);
    if (!shapes_only || has_cache) {
        t->cache = cache_open(o->common.cache, CACHE_READ, error);
        if (!t->cache || !dataset_options_apply(o, t->cache, parsed, error))
            return false;
    }
    if (!shapes_only && !cache_setting_string(t->cache, CACHE_MODEL))
        return fail(
            error,
            "nothing in cache %s is encoded yet; run dit-vae-encode --model MODEL, then dit-text-encode",
            o->common.cache);
    if (!open_transformer(&o->model, t->cache, &t->source, &t->config, error))
        return false;
    if (shapes_only && o->resolutions.count)
        return open_random_data(t, error);
    if (!dataset_open(&t->dataset, t->cache, &t->config, &o->recipe, shapes_only, error))
        return false;
    return o->benchmark ? open_random_data(t, error)
                        : shapes_only || (check_prepared_as_asked(t, error) &&
                                          provenance_check(t->cache, &o->model, error));
}

static bool open_initial_lora(Trainer *t, const Options *parsed, Error *error) {
    TrainOptions *o = t->options;
    if (!adapter_file_open(o->init_lora, &t->initial, error))
        return false;
    int64_t rank = adapter_file_largest_rank(&t->initial);
    bool is_dora = t->initial.kind == &dora_kind;
    if (options_given(parsed, "lora-rank") && rank != o->recipe.rank)
        return fail_usage(error,
                          "--lora-rank is %lld, but --init-lora %s has rank %lld; leave --lora-rank out",
                          (long long)o->recipe.rank, o->init_lora, (long long)rank);
    if (options_typed(parsed, "use-dora") && !o->recipe.use_dora && is_dora)
        return fail_usage(error, "--use-dora is false, but --init-lora %s is a DoRA; leave --use-dora out",
                          o->init_lora);
    if (!o->recipe.use_dora && is_dora)
        log_note("training a DoRA, because --init-lora %s is one", o->init_lora);
    o->recipe.rank = rank;
    if (!options_given(parsed, "lora-target"))
        o->recipe.lora_target = adapter_file_covering_target(&t->initial);
    o->recipe.use_dora = o->recipe.use_dora || is_dora;
    return true;
}

static int64_t steps_in_epochs(const Trainer *t, int64_t epochs) {
    return divide_up(epochs * order_epoch_length(&t->dataset.order), t->dataset.order.step_samples);
}

static int64_t count_steps(const Trainer *t) {
    const TrainOptions *o = t->options;
    if (o->steps)
        return o->steps;
    if (o->benchmark)
        return DEFAULT_BENCHMARK_STEPS;
    return o->epochs ? steps_in_epochs(t, o->epochs) : DEFAULT_STEPS;
}

static bool check_sizes(const Trainer *t, Error *error) {
    for (const Bucket *bucket = t->dataset.buckets; bucket < t->dataset.buckets + t->dataset.bucket_count;
         bucket++)
        if (!transformer_check_size(&t->config, bucket->width_px, bucket->height_px, error))
            return false;
    return true;
}

// No option need name these: the cache has a default, and remembers the model.
static void add_inputs(const Trainer *t) {
    char *transformer = path_join(model_source_name(t->source), "transformer");
    inputs_add(t->options->common.cache);
    inputs_add(model_source_name(t->source));
    inputs_add(transformer);
    free(transformer);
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

static char *result_base_model(const Trainer *t) {
    const char *remembered = cache_setting_string(t->cache, CACHE_MODEL);
    return remembered && hub_is_id(remembered) && !hub_is_id(model_source_name(t->source)) &&
                   is_copy_of(t, remembered)
               ? string_copy(remembered)
               : model_source_title(t->source);
}

static bool open_weights(Trainer *t, Error *error) {
    add_inputs(t);
    variant_note_assumed(&t->config);
    if (t->config.is_step_distilled)
        log_warning(
            "training on FLUX.1-schnell erodes its four-step sampling; an adapter trained on FLUX.1-dev "
            "also works with it");
    if (!model_source_config(t->source, "transformer", &t->base.config, error) ||
        !model_source_tensors(t->source, "transformer", &t->base.tensors, error))
        return false;
    t->base_title = result_base_model(t);
    return true;
}

static bool has_regularization(const SampleList *list) {
    for (int64_t i = 0; i < list->count; i++)
        if (list->samples[i].regularization && !list->samples[i].held_out)
            return true;
    return false;
}

// First those whose rows say what they need, and then those that depend on the model, the data or the
// machine.
static void name_unused_options(const Trainer *t, const Options *parsed) {
    const TrainOptions *o = t->options;
    options_name_unused(parsed);
    if (options_given(parsed, "checkpointing-steps"))
        options_unused(parsed, "checkpointing-epochs", "with --checkpointing-steps");
    if (!t->config.has_guidance)
        options_unused(parsed, "guidance-scale", "on a model without a guidance input");
    if (t->dataset.cache && !has_regularization(&t->dataset.samples))
        options_unused(parsed, "prior-loss-weight", "without regularisation images");
    if (o->recipe.ranks == 1)
        options_unused(parsed, "rank-timeout", "on one process");
    if (options_typed(parsed, "gradient-checkpointing"))
        options_unused(parsed, "gradient-checkpointing", "of its own; --recompute decides");
    else if (o->gradient_checkpointing)
        log_note("gradient_checkpointing is not needed here; --recompute decides");
}

static void resolve_defaults(Trainer *t, const Options *parsed) {
    TrainOptions *o = t->options;
    t->inheritable = inheritable_options(parsed);
    if (o->recipe.alpha == 0)
        o->recipe.alpha = (double)o->recipe.rank;
    if (!options_given(parsed, "timestep-sampling"))
        o->recipe.timesteps.law = t->config.architecture->timestep_law;
    name_unused_options(t, parsed);
    if (o->recipe.model_type == MODEL_FULL && !options_given(parsed, "checkpoints-total-limit"))
        o->checkpoint_limit = FULL_CHECKPOINTS_KEPT;
    if (o->checkpointing_epochs && !options_given(parsed, "checkpointing-steps"))
        o->checkpointing_steps = steps_in_epochs(t, o->checkpointing_epochs);
    if (!o->validation_steps)
        o->validation_steps = steps_in_epochs(t, o->validation_epochs);
    o->has_reserve = options_given(parsed, "reserve");
    recipe_scale_learning_rate(&o->recipe, t->dataset.order.step_samples);
    t->total_steps = o->total_steps = count_steps(t);
}

bool trainer_bind(Trainer *t, Error *error) {
    return !t->base.tensors || runtime_bind(t->runtime, "transformer", t->base.tensors, error);
}

bool trainer_open(Trainer *t, TrainOptions *options, const Options *parsed, Error *error) {
    *t = (Trainer){.options = options, .window_start = -1, .content_notes = json_object()};
    if (!open_model_and_data(t, parsed, error) || !check_sizes(t, error) ||
        (options->init_lora && !open_initial_lora(t, parsed, error)) ||
        (!needs_no_data(options) && !open_weights(t, error)) ||
        !runtime_open(&options->runtime, &t->runtime, error))
        return false;
    t->stored = model_source_tensors_if_any(t->source, "transformer");
    resolve_defaults(t, parsed);
    t->order = order_create(t->dataset.order);
    passes_build(t, LARGEST_PASS);
    t->model = (TrainModel){options,       t->source,        t->config,  t->base,
                            t->base_title, t->content_notes, t->runtime, t->lora};
    if (t->lora && t->initial.layer_count == t->lora->layer_count)
        options_unused(parsed, "lora-init", "when --init-lora gives every layer");
    return (!t->lora || passes_check_targets(t, error)) && trainer_bind(t, error) &&
           (!options->init_lora ||
            adapter_file_check(&t->initial, t->lora,
                               "give an adapter for this model, and a --lora-target that covers it", error));
}

void trainer_close(Trainer *t) {
    loader_stop(t->loader);
    order_release(&t->order);
    passes_release(t);
    runtime_close(t->runtime);
    adapter_file_close(&t->initial);
    dataset_release(&t->dataset);
    json_decref(t->inheritable);
    json_decref(t->content_notes);
    free(t->base_title);
    model_source_close(t->source);
    cache_close(t->cache);
}

bool trainer_rewind(Trainer *t, Error *error) {
    loader_stop(t->loader);
    t->staged = NULL;
    t->share = (Share){t->at.samples, runtime_device(t->runtime)->rank,
                       runtime_needs_lockstep(t->runtime, passes_largest(t))};
    return loader_start(&t->dataset, runtime_precision(t->runtime), t->share, t->total_steps - t->at.step,
                        &t->loader, error);
}

static int64_t most_squares_a_step(const Trainer *t) {
    return dataset_most_step_tokens(&t->dataset) * t->config.token_width;
}

bool trainer_start(Trainer *t, const Checkpoint *checkpoint, Error *error) {
    runtime_describe(t->runtime, passes_largest(t));
    if (checkpoint)
        t->at = checkpoint->at;
    if (!trainer_rewind(t, error) || !runtime_start(t->runtime, error) ||
        !loss_scale_start(t->runtime, most_squares_a_step(t), error))
        return false;
    if (checkpoint)
        return checkpoint_restore(checkpoint, t->runtime, error);
    return (!t->lora || adapter_load(t->lora, t->runtime,
                                     &(AdapterSource){&t->initial, 1, (uint64_t)t->options->recipe.seed,
                                                      t->options->recipe.lora_init},
                                     error)) &&
           optimizer_start(&t->optimizer, error);
}

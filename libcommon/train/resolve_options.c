#include "train/resolve_options.h"

#include "adapters/lokr.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"

enum { FULL_CHECKPOINTS_KEPT = 2 };
enum { DEFAULT_STEPS = 1000, DEFAULT_BENCHMARK_STEPS = 6 };

bool resolve_options_from_dataset(TrainOptions *o, const Cache *cache, Error *error) {
    const json_t *from_dataset = json_object_get(cache_settings(cache), CACHE_TRAINING_OPTIONS);
    for (const Option *option = recipe_options; option->name; option++) {
        const json_t *found = json_object_get(from_dataset, option->name);
        double value = json_number_value(found);
        if (!json_is_number(found) || value < option->min || value > option->max ||
            (option->kind != OPTION_INT && option->kind != OPTION_DOUBLE) ||
            options_typed(o->parsed, option->name))
            continue;
        void *field = (char *)&o->recipe + option->offset;
        double earlier = option->kind == OPTION_INT ? (double)*(int64_t *)field : *(double *)field;
        if (options_inherited(o->parsed, option->name)) {
            if (earlier != value)
                log_warning("the run keeps its --%s=%g, and not the %g of the dataset's description; give "
                            "the flag to change it",
                            option->name, earlier, value);
            continue;
        }
        if (earlier != value)
            options_unused(o->parsed, option->name, "beside the dataset's description, which has its own");
        if (option->kind == OPTION_INT)
            *(int64_t *)field = (int64_t)value;
        else
            *(double *)field = value;
        log_note("taking --%s=%g from the dataset's description", option->name, value);
    }
    return train_options_check(o, error);
}

// The file's layers keep their shapes. Unless flags say otherwise, any others get shapes like its first.
static bool take_lokr_shapes(TrainOptions *o, const AdapterFile *initial, Error *error) {
    Recipe *recipe = &o->recipe;
    if (recipe->use_dora || (options_typed(o->parsed, "use-lokr") && !recipe->use_lokr))
        return fail_usage(error, "--init-lora %s is a LoKr; leave %s out", o->init_lora,
                          recipe->use_dora ? "--use-dora" : "--use-lokr");
    if (!recipe->use_lokr)
        log_note("training a LoKr, because --init-lora %s is one", o->init_lora);
    recipe->use_lokr = true;
    const AdapterFileLayer *first = initial->layers;
    AdapterLayer stored = adapter_file_layer_shape(first);
    bool has_factor = lokr_has_factor(&stored, recipe->lokr_factor);
    if (!options_given(o->parsed, "lokr-factor"))
        recipe->lokr_factor = has_factor ? -1 : stored.kronecker.w1_cols;
    else if (!has_factor && !recipe->lokr_factor_pattern)
        return fail_usage(
            error, "--lokr-factor is %lld, but --init-lora %s has factor %lld; leave --lokr-factor out",
            (long long)recipe->lokr_factor, o->init_lora, (long long)stored.kronecker.w1_cols);
    bool is_whole = !adapter_file_largest_rank(initial);
    if (recipe->lokr_full_matrix && !is_whole)
        return fail_usage(error, "--init-lora %s has a w2 of low rank; leave --lokr-full-matrix out",
                          o->init_lora);
    recipe->lokr_full_matrix = is_whole;
    return train_options_check(o, error);
}

bool resolve_options_from_adapter(TrainOptions *o, AdapterFile *initial, Error *error) {
    if (o->recipe.use_lokr && !initial->kind->is_kronecker)
        return fail_usage(error, "--init-lora %s is a %s, which cannot become a LoKr; leave --use-lokr out",
                          o->init_lora, initial->kind->title);
    if (initial->kind->is_kronecker && !take_lokr_shapes(o, initial, error))
        return false;
    int64_t rank = adapter_file_largest_rank(initial);
    if (!rank || (o->recipe.rank_pattern && options_given(o->parsed, "lora-rank")))
        rank = o->recipe.rank;
    bool is_dora = initial->kind == &dora_kind;
    bool differs = options_given(o->parsed, "lora-rank") && rank != o->recipe.rank;
    if (differs && !options_typed(o->parsed, "lora-rank") && !options_inherited(o->parsed, "lora-rank"))
        return fail_usage(error,
                          "%s gives rank %lld, but the adapter to start from, %s, has rank %lld; set the "
                          "file's rank to that, or remove it",
                          o->common.config, (long long)o->recipe.rank, o->init_lora, (long long)rank);
    if (differs)
        return fail_usage(error,
                          "--lora-rank is %lld, but --init-lora %s has rank %lld; leave --lora-rank out",
                          (long long)o->recipe.rank, o->init_lora, (long long)rank);
    if (options_typed(o->parsed, "use-dora") && !o->recipe.use_dora && is_dora)
        return fail_usage(error, "--use-dora is false, but --init-lora %s is a DoRA; leave --use-dora out",
                          o->init_lora);
    if (!o->recipe.use_dora && is_dora)
        log_note("training a DoRA, because --init-lora %s is one", o->init_lora);
    o->recipe.rank = rank;
    if (!options_given(o->parsed, "lora-target"))
        o->recipe.lora_target = adapter_file_covering_target(initial);
    o->recipe.use_dora = o->recipe.use_dora || is_dora;
    return true;
}

static int64_t steps_in_epochs(const TrainData *data, int64_t epochs) {
    return divide_up(epochs * order_epoch_length(&data->order), data->order.step_samples);
}

// First the options whose table rows say what they need, then those that depend on the model, data or
// machine.
static void name_unused_options(const TrainOptions *o, const TrainData *data) {
    options_name_unused(o->parsed);
    if (options_given(o->parsed, "checkpointing-steps"))
        options_unused(o->parsed, "checkpointing-epochs", "with --checkpointing-steps");
    if (!data->config->has_guidance)
        options_unused(o->parsed, "guidance-scale", "on a model without a guidance input");
    if (data->cache && !data->has_regularization)
        options_unused(o->parsed, "prior-loss-weight", "without regularisation images");
    if (data->cache && !data->has_regularization && options_typed(o->parsed, "reg-target"))
        options_unused(o->parsed, "reg-target", "without regularisation images");
    if (o->recipe.timesteps.min_sigma == 0 && o->recipe.timesteps.max_sigma == 1)
        options_unused(o->parsed, "preserve-distribution-shape", "without --min-sigma or --max-sigma");
    if (o->recipe.use_lokr && o->recipe.lokr_full_matrix) {
        options_unused(o->parsed, "lora-rank", "on a LoKr's full matrix");
        options_unused(o->parsed, "lora-alpha", "on a LoKr's full matrix");
    }
    if (!data->cache && !o->benchmark && !o->steps)
        options_unused(o->parsed, "num-train-epochs",
                       "without a cache whose images can be counted; give --max-train-steps");
    if (o->recipe.ranks == 1)
        options_unused(o->parsed, "rank-timeout", "on one process");
    if (options_typed(o->parsed, "gradient-checkpointing"))
        options_unused(o->parsed, "gradient-checkpointing", "of its own; --recompute decides");
    else if (o->gradient_checkpointing)
        log_note("gradient_checkpointing is not needed here; --recompute decides");
}

static void name_run(TrainOptions *o) {
    AUTO_FREE char *folder = path_absolute(o->output_dir);
    const char *name = o->output_name ? o->output_name : path_name(folder);
    name += strspn(name, ".");
    size_t length = strnlen(name, MAX_OUTPUT_NAME_BYTES);
    while (length && (name[length] & 0xc0) == 0x80) // not within a UTF-8 character
        length--;
    o->run_name = length ? string_format("%.*s", (int)length, name) : string_copy("lora");
}

// Against its own picture, a copy with the class's words would teach the class to be the subject.
static bool choose_class_copy_target(TrainOptions *o, const TrainData *data, Error *error) {
    bool is_image = options_given(o->parsed, "reg-target") && o->recipe.reg_target == REG_TARGET_IMAGE;
    o->recipe.class_copy_target = is_image ? REG_TARGET_IMAGE : REG_TARGET_BASE;
    if (data->has_class_copies && is_image)
        log_warning(
            "with --reg-target image, the copies of --preserve-class teach the class to look like your "
            "pictures; leave the flag out to preserve it");
    return !data->has_class_copies || is_image || o->recipe.model_type != MODEL_FULL ||
           fail_usage(
               error,
               "cache %s was made with --preserve-class, which needs the base model's predictions, and a "
               "full fine-tune changes that model; train an adapter, or run dit-bucket without it",
               o->common.cache);
}

bool resolve_options(TrainOptions *o, const TrainData *data, Error *error) {
    if (o->recipe.alpha == 0 && !o->recipe.rank_pattern)
        o->recipe.alpha = (double)o->recipe.rank;
    if (!options_given(o->parsed, "timestep-sampling"))
        o->recipe.timesteps.law = data->config->architecture->timestep_law;
    if (!options_given(o->parsed, "discrete-flow-shift") && data->config->architecture->timestep_shift != 0)
        o->recipe.timesteps.shift = data->config->architecture->timestep_shift;
    name_unused_options(o, data);
    if (o->recipe.model_type == MODEL_FULL && !options_given(o->parsed, "checkpoints-total-limit"))
        o->checkpoint_limit = FULL_CHECKPOINTS_KEPT;
    // Without a cache, an epoch has no known length.
    if (o->checkpointing_epochs && data->cache && !options_given(o->parsed, "checkpointing-steps"))
        o->checkpointing_steps = steps_in_epochs(data, o->checkpointing_epochs);
    if (!o->validation_steps && data->cache)
        o->validation_steps = steps_in_epochs(data, o->validation_epochs);
    o->recipe.unscaled_learning_rate = o->recipe.learning_rate;
    o->recipe.learning_rate = recipe_scaled_learning_rate(&o->recipe);
    o->recipe.scaling = LR_SCALING_NONE;
    o->total_steps = o->steps                   ? o->steps
                     : o->benchmark             ? DEFAULT_BENCHMARK_STEPS
                     : o->epochs && data->cache ? steps_in_epochs(data, o->epochs)
                                                : DEFAULT_STEPS;
    name_run(o);
    return choose_class_copy_target(o, data, error);
}

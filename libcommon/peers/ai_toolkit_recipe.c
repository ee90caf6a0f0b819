// ai-toolkit's `train` section, where one of its keys is not one of our options.
#include "peers/ai_toolkit.h"

#include <math.h>

enum { TIMESTEPS = 1000 };

static bool chosen_is(Translation *t, const char *key, const char *value) {
    return !strcasecmp(setting_chosen(t, key), value);
}

// A rate that was typed keeps our meaning.
static void take_prodigy_rate(Translation *t) {
    double rate;
    if (options_typed(t->options, "learning-rate") ||
        !text_to_real(setting_chosen(t, "learning_rate"), &rate) || rate >= 0.1)
        return;
    if (setting_take(t, "learning_rate"))
        translation_warn_in_train(
            t, "train.lr is %g; with Prodigy, a rate under 0.1 is taken as 1, as in ai-toolkit", rate);
    setting_imply(t, true, "learning_rate", "1");
}

static void take_optimizer(Translation *t) {
    const char *key = "train.optimizer_params", *name;
    json_t *given = json_object_get(t->settings, key), *value;
    json_auto_t *arguments = json_object();
    if (given && !json_is_object(given) && !json_is_null(given))
        translation_fault(t, "%s takes a table, such as {weight_decay: 0.01}; correct it", key);
    json_object_foreach(given, name, value) json_object_set_new_nocheck(
        arguments, name, json_is_array(value) ? json_incref(value) : json_pack("[O]", value));
    json_object_del(t->settings, key);
    apply_optimizer_arguments(t, key, arguments);

    const char *optimizer = setting_chosen(t, "optimizer"), *theirs = setting_take(t, "optimizer_name");
    // Now, and not after the hook, so that what follows can work from these defaults.
    add_defaults(t, optimizer[0] ? optimizer : "adamw");
    if (theirs && !strcmp(theirs, "adam") && setting_is_on(t, "adam_weight_decay") &&
        translation_decides(t, "optimizer"))
        translation_refuse(t, "Adam with a weight_decay",
                           "the decay is decoupled here; set train.optimizer to adamw");
    else if (theirs && !setting_text(t, "adam_weight_decay"))
        setting_put_text(t, "adam_weight_decay", "0");
    if (chosen_is(t, "optimizer", "prodigy"))
        take_prodigy_rate(t);
    if (chosen_is(t, "optimizer", "adafactor")) {
        setting_drop(t, "max_grad_norm", "max-grad-norm", "with Adafactor, in ai-toolkit or here");
        setting_imply(t, true, "max_grad_norm", "0");
    }
    if (!setting_is_on(t, "use_ema")) {
        setting_ignore(t, "ema_decay");
        return;
    }
    setting_imply(t, true, "ema_decay", "0.999");
    translation_warn_in_train(
        t, "use_ema: ai-toolkit saves only the average; here that is the file whose name ends in _ema");
}

// The schedules are PyTorch's, but for the one with a warm-up.
static void take_schedule(Translation *t) {
    double start = 1. / 3, end = 1;
    if (chosen_is(t, "lr_scheduler", "constant_with_warmup"))
        setting_imply(t, true, "lr_warmup_steps", "1000");
    if (chosen_is(t, "lr_scheduler", "cosine") && setting_is_on(t, "train.lr_scheduler_params.eta_min")) {
        setting_rewrite(t, "lr_scheduler", "cosine_with_min_lr");
        setting_put_text(t, "lr_num_cycles", "0.5");
        setting_move(t, "train.lr_scheduler_params.eta_min", "lr_end");
    }
    if (!chosen_is(t, "lr_scheduler", "linear") || !translation_decides(t, "lr-scheduler"))
        return;
    setting_take_number(t, "train.lr_scheduler_params.start_factor", &start);
    setting_take_number(t, "train.lr_scheduler_params.end_factor", &end);
    if (start != 1 || end != 0)
        translation_refuse(t, "a linear schedule that does not fall from the rate to 0",
                           "ai-toolkit's rises unless told otherwise; give lr_scheduler_params a "
                           "start_factor of 1 and an end_factor of 0");
}

// The sigma below which this share of the draws lie; NAN if that depends on the image.
static double sigma_at_quantile(Translation *t, double share) {
    double shift = 1, low = -40, high = 40;
    if (chosen_is(t, "timestep_sampling", "uniform")) {
        (void)text_to_real(setting_chosen(t, "training_shift")[0] ? setting_chosen(t, "training_shift") : "1",
                           &shift);
        return shift * share / (1 + (shift - 1) * share);
    }
    if (!chosen_is(t, "timestep_sampling", "sigmoid"))
        return NAN;
    if (share <= 0 || share >= 1)
        return share;
    while (high - low > 1e-9) {
        double middle = (low + high) / 2;
        *(erfc(-middle / M_SQRT2) / 2 < share ? &low : &high) = middle;
    }
    return 1 / (1 + exp(-low));
}

// The two limits are positions in a sorted list of draws, which starts at the noisy end.
static void take_noise_range(Translation *t) {
    double first = 0, last = TIMESTEPS;
    setting_take_number(t, "train.min_denoising_steps", &first);
    setting_take_number(t, "train.max_denoising_steps", &last);
    last = last >= TIMESTEPS - 1 ? TIMESTEPS : last;
    if ((first == 0 && last == TIMESTEPS) || !options_find(t->options, "min-sigma"))
        return;
    double least = sigma_at_quantile(t, 1 - last / TIMESTEPS),
           most = sigma_at_quantile(t, 1 - first / TIMESTEPS);
    if (first >= last) {
        translation_fault(t, "min_denoising_steps is not below max_denoising_steps; correct them");
    } else if (isnan(least)) {
        translation_refuse(
            t, "min_denoising_steps or max_denoising_steps with a shift that depends on the image",
            "remove them, and give --min-sigma and --max-sigma");
    } else {
        setting_put(t, "min_sigma", "%.6g", least);
        setting_put(t, "max_sigma", "%.6g", most);
        setting_put_text(t, "preserve_distribution_shape", "true");
    }
}

// Either switch overrides timestep_type's draws. The curve of `weighted` wins, and then that of the second.
static void take_linear_timesteps(Translation *t) {
    const json_t *curve = NULL, *points;
    const char *key;
    json_object_foreach(peer_section(t->peer, "loss_weight_curves"), key, points) curve =
        setting_take_flag(t, key) ? points : curve;
    if (!curve)
        return;
    setting_rewrite(t, "timestep_sampling", "uniform");
    setting_take(t, "training_shift");
    setting_take(t, "base_image_seq_len");
    setting_take(t, "max_image_seq_len");
    if (!setting_text(t, "loss_weight_curve"))
        setting_put_text(t, "loss_weight_curve", value_text(t, curve));
}

// How many losses a sample has in ai-toolkit: with preservation, a second one under the class's caption.
static int take_preservation(Translation *t) {
    int datasets = 0, with_base_target = 0;
    size_t i;
    const json_t *dataset;
    json_array_foreach(json_object_get(t->settings, "datasets"), i, dataset) {
        bool is_reg = value_is_on(json_object_get(dataset, "is_reg"));
        datasets += is_reg;
        with_base_target += is_reg && value_is_on(json_object_get(dataset, "prior_reg"));
    }
    bool preserves = setting_take_flag(t, "train.diff_output_preservation");
    if (preserves ? datasets > 0 : with_base_target > 0 && with_base_target < datasets)
        translation_refuse(t,
                           preserves ? "diff_output_preservation beside a dataset with is_reg"
                                     : "prior_reg on only some of the datasets with is_reg",
                           "a run has one target and weight for all regularisation; use one kind");
    if (preserves || with_base_target)
        setting_put_text(t, "reg_target", "base");
    if (datasets)
        setting_move(t, "train.reg_weight", "prior_loss_weight");
    if (!preserves)
        return 1;
    setting_move(t, "train.diff_output_preservation_multiplier", "prior_loss_weight");
    if (!setting_move(t, "train.diff_output_preservation_class", "preserve_class"))
        setting_put_text(t, "preserve_class", "");
    return 2;
}

// Keeps a default a default. What was typed stays as it is.
static void divide(Translation *t, const char *key, const char *absent, double by, bool is_count) {
    const char *text = setting_chosen(t, key);
    double value;
    if (options_typed(t->options, key) || !text_to_real(text[0] ? text : absent, &value) || value == 0)
        return;
    bool is_default = !setting_take(t, key);
    setting_imply(t, is_default, key,
                  translation_format(t, "%.15g", is_count ? ceil(value / by) : value / by));
}

static void take_accumulation(Translation *t, int losses) {
    double batches = 1, steps_per_update = 1;
    setting_take_number(t, "train.gradient_accumulation", &batches);
    setting_take_number(t, "train.gradient_accumulation_steps", &steps_per_update);
    if (steps_per_update > 1) {
        translation_warn_in_train(t,
                                  "gradient_accumulation_steps: ai-toolkit counts each batch as a step, so "
                                  "steps, save_every and sample_every are divided by %g",
                                  steps_per_update);
        divide(t, "max_train_steps", "", steps_per_update, true);
        divide(t, "checkpointing_steps", "", steps_per_update, true);
        divide(t, "validation_steps", "", steps_per_update, true);
    }
    double summed = batches * losses;
    if (summed * steps_per_update != 1)
        setting_put(t, "gradient_accumulation_steps", "%.15g", summed * steps_per_update);
    // ai-toolkit sums these losses, and dit takes their mean. Only clipping and epsilon can tell.
    if (summed > 1) {
        divide(t, "max_grad_norm", "1", summed, false);
        divide(t, "adam_epsilon", "", summed, false);
    }
}

void ai_toolkit_take_recipe(Translation *t) {
    take_optimizer(t);
    take_schedule(t);
    take_linear_timesteps(t);
    take_noise_range(t);
    take_accumulation(t, take_preservation(t));
}

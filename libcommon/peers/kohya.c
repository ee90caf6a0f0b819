// kohya's sd-scripts: what configs/peers/kohya.toml lists as interpreted.
#include "peers/kohya.h"

#include "peers/prompt_file.h"

#include <math.h>

enum { SMALLEST_BUCKET_PX = 256, LARGEST_BUCKET_PX = 1024, SIDE_STEP_PX = 16, TIMESTEPS = 1000 };

// Its model_type names an architecture. People add ours too, which is lora or full.
static void take_architecture(Translation *t) {
    const char *type = setting_text(t, "model_type");
    if (!type || name_position(type, "lora|full") >= 0)
        return;
    setting_take(t, "model_type");
    if (!is_family_name(t, "model_family", type))
        refuse_family(t, "model_type", type);
}

// "W,H" is one shape, where our list would be two sizes. Both stay 0 if the file does not decide.
static void take_resolution(Translation *t, long *width, long *height) {
    const char *text = setting_take(t, "resolution");
    if (!text || options_typed(t->options, "resolution"))
        return;
    char *end;
    *width = *height = strtol(text, &end, 10);
    end += strspn(end, " ");
    if (*end == ',' || *end == 'x')
        *height = strtol(end + 1, &end, 10);
    if (*end || min_i64(*width, *height) < SIDE_STEP_PX || max_i64(*width, *height) > 65536) {
        translation_fault(t, "resolution takes a size in pixels or \"width,height\", not '%.80s'; correct it",
                          text);
        return;
    }
    long side = lround(sqrt((double)(*width * *height)) / SIDE_STEP_PX) * SIDE_STEP_PX;
    setting_put(t, "resolution", "%ld", *width == *height ? *width : side);
    if (*width != *height) {
        setting_put(t, "base_size", "%ldx%ld", *width, *height);
        leave_resolution_to_dit_bucket(t);
    }
}

static void take_buckets(Translation *t, bool is_described) {
    long width = 0, height = 0;
    take_resolution(t, &width, &height);
    bool keeps_sizes = setting_take_flag(t, "bucket_no_upscale");
    if (keeps_sizes)
        setting_put(t, "upscale", "false");
    if (keeps_sizes || !(is_described || setting_is_on(t, "enable_bucket"))) {
        setting_ignore(t, "min_bucket_reso");
        setting_ignore(t, "max_bucket_reso");
    } else if (!is_described && min_i64(width, height) >= SMALLEST_BUCKET_PX &&
               max_i64(width, height) <= LARGEST_BUCKET_PX) {
        json_object_set_new(t->defaults, "min_bucket_reso", json_integer(SMALLEST_BUCKET_PX));
        json_object_set_new(t->defaults, "max_bucket_reso", json_integer(LARGEST_BUCKET_PX));
    }
    if (setting_take_flag(t, "random_crop"))
        setting_put(t, "crop_style", "random");
}

static void take_dataset(Translation *t) {
    bool is_described = setting_move(t, "dataset_config", "sources");
    take_buckets(t, is_described);
    if (is_described) {
        static const char *const replaced[] = {"train_data_dir", "reg_data_dir", "in_json",
                                               "conditioning_data_dir"};
        for (int i = 0; i < COUNT_OF(replaced); i++)
            setting_drop(t, replaced[i], "sources", "beside dataset_config, which lists all the images");
        setting_move(t, "dataset_repeats", "repeats");
        leave_resolution_to_dit_bucket(t);
        return;
    }
    setting_move(t, "train_data_dir", "sources");
    if (setting_move(t, "in_json", "metadata_file")) {
        setting_move(t, "dataset_repeats", "repeats");
        json_object_del(t->defaults, "caption_extension");
        setting_imply(t, true, "kohya_folders", "never");
    }
    if (setting_is_on(t, "masked_loss") && setting_move(t, "conditioning_data_dir", "mask_dir"))
        setting_take(t, "masked_loss");
    setting_drop(t, "conditioning_data_dir", "mask-dir", "without masked_loss");
}

static void take_optimizer(Translation *t) {
    setting_move(t, "optimizer_type", "optimizer");
    take_8bit_adam(t);
    if (t->is_full)
        setting_drop(t, "unet_lr", "learning-rate", "in a full fine-tune; give learning_rate");
    else if (setting_is_on(t, "unet_lr"))
        setting_move(t, "unet_lr", "learning_rate");
    json_auto_t *arguments = take_keyword_arguments(t, "optimizer_args");
    if (translation_decides(t, "optimizer") && !strcasecmp(setting_chosen(t, "optimizer"), "adafactor") &&
        !(json_object_get(arguments, "relative_step") && json_object_get(arguments, "scale_parameter")))
        translation_refuse(t, "Adafactor's own step size",
                           "add relative_step=False and scale_parameter=False to optimizer_args");
    apply_optimizer_arguments(t, "optimizer_args", arguments);
}

// Where both are given, kohya counts in epochs, and dit would count in steps.
static void take_counts(Translation *t) {
    if (setting_is_on(t, "num_train_epochs") || options_typed(t->options, "num-train-epochs"))
        setting_drop(t, "max_train_steps", "num-train-epochs",
                     "beside max_train_epochs, which decides the same");
    if (setting_is_on(t, "validation_epochs"))
        setting_drop(t, "validation_steps", "validation-epochs",
                     "beside sample_every_n_epochs, which decides the same");
    double ratio = 0, epochs;
    if (!text_to_real(setting_chosen(t, "num_train_epochs"), &epochs) &&
        setting_is_on(t, "save_n_epoch_ratio"))
        setting_drop(t, "save_n_epoch_ratio", "checkpointing-epochs",
                     "without max_train_epochs; give save_every_n_epochs");
    setting_take_number(t, "save_n_epoch_ratio", &ratio);
    if (ratio > 0)
        setting_put(t, "checkpointing_epochs", "%.0f", fmax(1, floor(epochs / ratio)));
}

static void take_schedule(Translation *t) {
    const char *schedule = setting_chosen(t, "lr_scheduler");
    double warmup, floor_ratio = 0, rate;
    if (text_to_real(setting_chosen(t, "lr_warmup_steps"), &warmup) && warmup > 0 && warmup < 1)
        setting_move(t, "lr_warmup_steps", "lr_warmup_ratio");
    if (name_position(schedule, "cosine_with_restarts|cosine_with_min_lr") >= 0)
        setting_move(t, "lr_scheduler_num_cycles", "lr_num_cycles");
    if (!strcmp(schedule, "polynomial"))
        setting_move(t, "lr_scheduler_power", "lr_power");
    if (strcmp(schedule, "cosine_with_min_lr") != 0)
        return;
    bool is_default = !setting_text(t, "lr_scheduler_min_lr_ratio") && setting_text(t, "lr_end");
    setting_take_number(t, "lr_scheduler_min_lr_ratio", &floor_ratio);
    if (!is_default && text_to_real(setting_chosen(t, "learning_rate"), &rate))
        setting_put(t, "lr_end", "%.15g", rate * floor_ratio);
}

void kohya_take_noise_range(Translation *t, bool from_noise) {
    double least = 0, most = 0;
    setting_take_number(t, "min_timestep", &least);
    setting_take_number(t, "max_timestep", &most);
    most = most > 0 ? most : TIMESTEPS;
    if (least >= most || most > TIMESTEPS) {
        translation_fault(t, "min_timestep must be below max_timestep, which is at most %d; correct them",
                          TIMESTEPS);
    } else if (least > 0 || most < TIMESTEPS) {
        setting_put(t, "min_sigma", "%.15g", (from_noise ? TIMESTEPS - most : least) / TIMESTEPS);
        setting_put(t, "max_sigma", "%.15g", (from_noise ? TIMESTEPS - least : most) / TIMESTEPS);
    }
}

// These scripts take the drawn number as sigma itself, where diffusers counts from the noisy end.
static void take_timesteps_by_scheme(Translation *t) {
    double mean;
    setting_ignore(t, "timestep_sampling");
    setting_ignore(t, "discrete_flow_shift");
    kohya_take_noise_range(t, false);
    if (text_to_real(setting_chosen(t, "logit_mean"), &mean) && mean != 0)
        setting_rewrite(t, "logit_mean", "%.15g", -mean);
    take_weighting_scheme(t, "uniform");
}

static void take_timesteps_by_sampling(Translation *t) {
    const char *prediction = setting_take(t, "model_prediction_type"),
               *sampling = setting_text(t, "timestep_sampling"),
               *title = family_text(t, "title", "this model");
    if (prediction && strcmp(prediction, "raw") != 0)
        translation_refuse_value(t, "model_prediction_type", prediction,
                                 translation_format(t, "%s predicts the velocity; set it to raw", title));
    if (!prediction)
        translation_warn_in_train(
            t,
            "model_prediction_type is absent; this run takes raw, which %s needs, and not "
            "kohya's sigma_scaled",
            title);
    // Only the other scripts have this name, and only its sigma_scaled predictions are weighted.
    if (!sampling || name_position(sampling, "sigma|uniform") >= 0)
        setting_drop(t, "training_shift", "training-shift",
                     translation_format(t, "on %s in kohya; give discrete_flow_shift", title));
    if (name_position(setting_chosen(t, "weighting_scheme"), "sigma_sqrt|cosmap") >= 0)
        setting_drop(t, "weighting_scheme", "loss-weighting", "on raw predictions");
    if ((sampling && strcmp(sampling, "sigma") != 0) || options_typed(t->options, "timestep-sampling"))
        return;
    json_object_del(t->settings, "timestep_sampling");
    if (!setting_move(t, "discrete_flow_shift", "training_shift"))
        setting_imply(t, true, "training_shift", "3");
    take_weighting_scheme(t, "uniform");
}

// The tools read the file themselves. It is read here too, so that its faults are named with the config's.
static void take_prompts(Translation *t) {
    const char *key = "sample_prompts";
    const char *name = setting_text(t, key);
    if (!name || !translation_decides(t, "validation-prompt") ||
        !translation_decides(t, "validation-prompts")) {
        setting_take(t, key);
        return;
    }
    json_auto_t *unused = json_array();
    Error error;
    if (!prompt_file_read(options_config_path(t->options, name, PATH_TO_READ), unused, NULL, &error))
        translation_fault(t, "sample_prompts: %s", error.message);
    setting_move(t, key, "validation_prompts");
}

static void take_services(Translation *t) {
    setting_move(t, "log_with", "report_to");
    setting_move(t, "log_tracker_name", "tracker_project_name");
    setting_move(t, "wandb_run_name", "tracker_run_name");
    if (!setting_move(t, "huggingface_repo_id", "hub_model_id"))
        return;
    const char *visibility = setting_take(t, "huggingface_repo_visibility");
    setting_put(t, "push_to_hub", "true");
    setting_put(t, "model_card_private", visibility && !strcmp(visibility, "public") ? "false" : "true");
}

// Its sections only group settings, and the command's own flags win.
void kohya_read_config_file(Translation *t) {
    const char *name = t->file->script ? setting_take(t, "config_file") : NULL;
    if (!name)
        return;
    name = translation_format(t, "%s%s", name, path_has_suffix(name, ".toml") ? "" : ".toml");
    json_auto_t *root = NULL, *flat = json_object();
    Error error;
    if (!document_load(options_config_path(t->options, name, PATH_TO_READ), &root, &error))
        translation_fault(t, "config_file: %s", error.message);
    const char *key;
    json_t *value;
    json_object_foreach(root, key, value) {
        if (json_is_object(value))
            json_object_update(flat, value);
        else
            json_object_set(flat, key, value);
    }
    if (json_object_size(flat) > MAX_CONFIG_NAMES)
        translation_fault(t,
                          "config_file names over the limit of %d options; check that it is the right file",
                          MAX_CONFIG_NAMES);
    else
        json_object_update_missing(t->settings, flat);
    json_object_del(t->settings, "config_file");
}

void kohya_take_recipe(Translation *t) {
    take_defaults(t, !setting_is_on(t, "network_module") && !setting_is_on(t, "lora_rank") &&
                         !setting_is_on(t, "network_alpha") && !setting_is_on(t, "init_lora") &&
                         !strstr(t->script_kind, "lora"));
    // The scripts that train every weight accept these, and do nothing with them.
    if (!t->is_full && setting_take_flag(t, "fp8_base") + setting_take_flag(t, "fp8_base_unet"))
        setting_put(t, "base_model_precision", "fp8");
    take_services(t);
    take_dataset(t);
    kohya_take_network(t);
    take_optimizer(t);
    take_counts(t);
    take_schedule(t);
    take_prompts(t);
}

void kohya_interpret(Translation *t) {
    take_architecture(t);
    kohya_take_recipe(t);
    if (family_fact(t, "draws_by_weighting_scheme"))
        take_timesteps_by_scheme(t);
    else
        take_timesteps_by_sampling(t);
}

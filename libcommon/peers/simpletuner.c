// SimpleTuner: what configs/peers/simpletuner.toml lists as interpreted.
#include "peers/simpletuner.h"
#include "peers/prompt_file.h"

static void take_model(Translation *t) {
    const char *family = setting_take(t, "model_family"), *given = setting_take(t, "model_flavour");
    if (family && !is_family_name(t, "model_family", family)) {
        refuse_family(t, "model_family", family);
        return;
    }
    // It discards a VAE with this in its name, as its own default has.
    const char *vae_key = "pretrained_vae_model_name_or_path", *vae = setting_chosen(t, vae_key);
    if (strstr(vae, "sdxl") || !strcmp(vae, "''"))
        setting_ignore(t, vae_key);
    setting_move(t, vae_key, "vae");
    if (family_fact(t, "text_encoder_key"))
        setting_move(t, family_text(t, "text_encoder_key", ""), "text_encoder");
    if (family_fact(t, "usual_vae") && !setting_chosen(t, "vae")[0])
        translation_warn_in_train(t, "SimpleTuner would take the VAE %s; this run takes the model's own",
                                  family_text(t, "usual_vae", ""));
    bool names_model = setting_text(t, "model") != NULL;
    const char *flavour = given ? given : names_model ? "" : family_text(t, "default_flavour", "");
    simpletuner_take_assistant(t, flavour);
    json_t *flavours = (json_t *)family_fact(t, "flavours");
    const char *model = json_get_string(flavours, flavour);
    if (model && family)
        setting_imply(t, true, "model", model);
    if (model || !flavours || !flavour[0])
        return;
    AUTO_FREE char *names = NULL;
    const char *name;
    const json_t *id;
    json_object_foreach(flavours, name, id) string_join(&names, "|", name);
    translation_refuse_value(t, "model_flavour", flavour, translation_format(t, "set it to %s", names));
}

static void take_text_length(Translation *t) {
    const char *key = "tokenizer_max_length";
    double tokens = 0, fixed = json_number_value(family_fact(t, "fixed_tokens")),
           most = json_number_value(family_fact(t, "max_tokens"));
    text_to_real(setting_chosen(t, key), &tokens);
    if (!setting_is_on(t, key) || (fixed && tokens == fixed))
        return;
    if (fixed)
        setting_drop(t, key, "max-sequence-length",
                     translation_format(t, "on %s in SimpleTuner, nor here; write max_sequence_length",
                                        family_text(t, "title", t->family)));
    else if (most && tokens > most && !setting_take_flag(t, "i_know_what_i_am_doing"))
        setting_drop(t, key, "max-sequence-length",
                     translation_format(t, "above %g without i_know_what_i_am_doing", most));
    setting_move(t, key, "max_sequence_length");
}

// Under resolution_type = area, sizes are megapixels.
static void take_megapixels(Translation *t, const char *key, int step_px) {
    double area = -1;
    setting_take_number(t, key, &area);
    if (area >= 0)
        setting_put(t, key, "%.0f", simpletuner_side_px(area, step_px));
}

static void take_dataset(Translation *t) {
    simpletuner_take_backends(t);
    if (!strcmp(setting_chosen(t, "resolution_type"), "area")) {
        setting_rewrite(t, "resolution_type", "pixel_area");
        take_megapixels(t, "resolution", SIDE_STEP_PX);
        take_megapixels(t, "minimum_image_size", 1);
    }
    if (setting_move(t, "data_backend_config", "sources")) {
        setting_drop(t, "repeats", "repeats",
                     "outside a backend in SimpleTuner, nor here; move it into data_backend_config's file");
        leave_resolution_to_dit_bucket(t);
    }
    if (setting_take_flag(t, "only_instance_prompt"))
        setting_put(t, "caption_strategy", "instanceprompt");
    else if (setting_is_on(t, "prepend_instance_prompt") &&
             strcmp(setting_chosen(t, "caption_strategy"), "instanceprompt") != 0) {
        if (setting_move(t, "instance_prompt", "caption_prefix"))
            setting_take(t, "prepend_instance_prompt");
        setting_drop(t, "prepend_instance_prompt", "caption-prefix",
                     "without an instance_prompt beside it; give both in the backend");
    }
}

static void take_targets(Translation *t) {
    const char *modules = setting_take(t, "peft_lora_target_modules");
    const char *key = family_text(t, "target_key", NULL);
    if (key && !t->is_full)
        setting_move(t, key, "lora_target");
    if (modules && modules[0])
        setting_put_text(t, "lora_target", modules);
}

// Older versions wrote flux_ for flow_.
static void take_timesteps(Translation *t) {
    bool by_size =
        setting_take_flag(t, "flow_schedule_auto_shift") + setting_take_flag(t, "flux_schedule_auto_shift");
    bool uniform =
        setting_take_flag(t, "flow_use_uniform_schedule") + setting_take_flag(t, "flux_use_uniform_schedule");
    setting_move(t, "flow_matching_sigmoid_scale", "sigmoid_scale");
    setting_move(t, "flow_sigmoid_scale", "sigmoid_scale");
    if (!setting_text(t, "flow_schedule_shift"))
        setting_move(t, "flux_schedule_shift", "flow_schedule_shift");
    setting_drop(t, "flux_schedule_shift", "timestep-sampling",
                 "beside flow_schedule_shift, which decides the same");
    if (by_size) {
        if (setting_is_on(t, "flow_schedule_shift"))
            setting_drop(t, "flow_schedule_shift", "timestep-sampling",
                         "beside flow_schedule_auto_shift, which decides the same");
        add_defaults(t, translation_format(t, "%s-auto-shift", t->family));
        setting_put(t, "timestep_sampling", uniform ? "uniform_flux_shift" : "flux_shift");
        return;
    }
    double usual = json_number_value(json_object_get(t->defaults, "discrete_flow_shift")), shift = usual;
    setting_take_number(t, "flow_schedule_shift", &shift);
    setting_imply(t, !uniform, "timestep_sampling", uniform ? "uniform" : "shift");
    if (uniform || shift != usual)
        setting_put(t, uniform ? "training_shift" : "discrete_flow_shift", "%.15g", shift > 0 ? shift : 1);
}

static void rename_schedule(Translation *t, const char *name) {
    json_object_set_new(t->settings, "lr_scheduler", json_string(name));
}

// Its sine and cosine are endless waves, which take lr_warmup_steps from crest to trough. Its constant warms
// up.
static void take_schedule(Translation *t) {
    if (!strcmp(setting_chosen(t, "lr_scheduler"), "cosine_with_warmup"))
        rename_schedule(t, "cosine");
    const char *schedule = setting_chosen(t, "lr_scheduler");
    bool is_wave = !options_typed(t->options, "lr-scheduler") && name_position(schedule, "sine|cosine") >= 0;
    if (!strcmp(schedule, "cosine_with_restarts") && translation_decides(t, "lr-scheduler"))
        translation_refuse(t, "SimpleTuner's own cosine_with_restarts",
                           "use sine, or give dit-train --lr-scheduler cosine_with_restarts");
    if (is_wave && setting_is_on(t, "lr_warmup_steps"))
        setting_move(t, "lr_warmup_steps", "lr_half_period");
    if (is_wave && !strcmp(schedule, "cosine"))
        rename_schedule(t, "cosine_wave");
    if (is_wave || !strcmp(schedule, "polynomial"))
        setting_imply(t, true, "lr_end", "4e-7");
    if (!strcmp(schedule, "polynomial"))
        setting_imply(t, true, "lr_power", "0.8");
    if (setting_take_flag(t, "lr_scale"))
        setting_put(t, "lr_scaling", setting_take_flag(t, "lr_scale_sqrt") ? "sqrt" : "linear");
}

// Only DeepSpeed's AdamW takes the adam_ keys, and it takes nothing else.
static void take_adam_keys(Translation *t) {
    static const char *const keys[][3] = {{"adam_beta1", "0.9", "optimizer_beta1 and optimizer_beta2"},
                                          {"adam_beta2", "0.999", "optimizer_beta1 and optimizer_beta2"},
                                          {"adam_epsilon", "1e-8", "eps in optimizer_config"},
                                          {"adam_weight_decay", "0.01", "weight_decay in optimizer_config"}};
    static const char *const others[] = {"optimizer_config", "optimizer_beta1", "optimizer_beta2"};
    if (setting_is_on(t, "deepspeed_config")) {
        setting_take(t, "deepspeed_config");
        translation_warn_in_train(
            t,
            "deepspeed_config is not read; as under DeepSpeed, the optimizer is AdamW with the adam_ keys");
        setting_put(t, "optimizer", "adamw");
        for (int i = 0; i < COUNT_OF(others); i++)
            setting_drop(t, others[i], "optimizer", "under DeepSpeed");
        return;
    }
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const char *text = setting_text(t, keys[i][0]);
        if (text && same_value_text(text, keys[i][1]))
            setting_ignore(t, keys[i][0]);
        setting_drop(
            t, keys[i][0], keys[i][0],
            translation_format(t, "in SimpleTuner without DeepSpeed, nor here; write %s", keys[i][2]));
    }
}

static void take_optimizer(Translation *t) {
    take_adam_keys(t);
    json_auto_t *arguments = take_keyword_arguments(t, "optimizer_config");
    apply_optimizer_arguments(t, "optimizer_config", arguments);
    if (setting_text(t, "optimizer_beta1") && setting_text(t, "optimizer_beta2")) {
        setting_move(t, "optimizer_beta1", "adam_beta1");
        setting_move(t, "optimizer_beta2", "adam_beta2");
    }
    setting_drop(t, "optimizer_beta1", "adam-beta1", "without optimizer_beta2");
    setting_drop(t, "optimizer_beta2", "adam-beta2", "without optimizer_beta1");
    if (!strcasecmp(setting_chosen(t, "optimizer"), "prodigy")) {
        setting_ignore(t, "max_grad_norm");
        translation_warn(t, "optimizer",
                         "SimpleTuner's prodigy is the schedule-free variant; this run takes plain Prodigy");
    }
    if (setting_is_on(t, "use_ema") && setting_is_on(t, "ema_update_interval") &&
        !same_value_text(setting_take(t, "ema_update_interval"), "1"))
        translation_refuse(t, "ema_update_interval", "the average moves at every step; remove it");
}

// Adds the prompts of a user_prompt_library to validation_prompt.
static bool read_prompt_library(Translation *t, const char *path, Error *error) {
    json_auto_t *library = NULL;
    if (!document_load(path, &library, error))
        return false;
    if (!json_is_object(library))
        return fail(error, "%s is a list; write {\"name\": \"prompt\"}", path);
    if (!json_object_size(library))
        return true;
    // A new list, since each tool that checks the file starts from the same one.
    json_t *own = json_object_get(t->settings, "validation_prompt"), *entry;
    json_t *list = json_is_array(own)    ? json_copy(own)
                   : json_is_string(own) ? json_pack("[O]", own)
                                         : json_array();
    json_object_set_new(t->settings, "validation_prompt", list);
    const char *name;
    json_object_foreach(library, name, entry) {
        if (json_object_size(entry) > 1)
            translation_warn(t, "validation-prompt",
                             "user_prompt_library: of the entry %.80s, only the prompt is used", name);
        if (json_array_size(list) >= MAX_PROMPTS)
            return fail(error, "it has over the limit of %d prompts; check that it is the right file",
                        MAX_PROMPTS);
        json_t *prompt = json_is_object(entry) ? json_object_get(entry, "prompt") : entry;
        if (!json_is_string(prompt))
            return fail(error, "an entry has no prompt; give each one its text");
        json_array_append(list, prompt);
    }
    return true;
}

static void take_validation(Translation *t) {
    if (setting_take_flag(t, "validation_disable")) {
        setting_drop(t, "validation_prompt", "validation-prompt", "with validation_disable");
        setting_drop(t, "user_prompt_library", "validation-prompt", "with validation_disable");
    }
    // In its other pipelines, the scale is validation_guidance.
    double scale;
    if (!family_fact(t, "takes_guidance_real") ||
        (family_fact(t, "guidance_replaces_real") &&
         same_value_text(setting_chosen(t, "validation_guidance_real"), "1")))
        setting_ignore(t, "validation_guidance_real");
    else if (text_to_real(setting_chosen(t, "validation_guidance_real"), &scale) && scale > 1)
        add_defaults(t, "guidance-real");
    const char *library = setting_take(t, "user_prompt_library");
    Error error;
    if (library && translation_decides(t, "validation-prompt") &&
        !read_prompt_library(t, options_config_path(t->options, library, PATH_TO_READ), &error))
        translation_fault(t, "user_prompt_library: %s", error.message);
    const char *key = "validation_resolution", *sizes = setting_text(t, key);
    if (!sizes || !strchr(setting_chosen(t, key), ','))
        return;
    setting_rewrite(t, key, "%.*s", (int)strcspn(sizes, ","), sizes);
    translation_warn(
        t, "validation-resolution",
        "only the first validation_resolution is rendered; give --validation-resolution for another");
}

// It replaces {env:NAME} in any value.
static void check_placeholders(Translation *t) {
    const char *key;
    const json_t *value;
    json_object_foreach(t->settings, key, value) {
        if (json_is_string(value) && strstr(json_string_value(value), "{env:"))
            translation_fault(
                t, "%.80s has {env:...} in it, and the environment is not read; write its value instead",
                key);
    }
}

void simpletuner_interpret(Translation *t) {
    take_defaults(t, true);
    check_placeholders(t);
    if (setting_is_on(t, "push_to_hub") && !setting_text(t, "model_card_private"))
        setting_put(t, "model_card_private", "true");
    take_text_length(t);
    simpletuner_take_lycoris(t);
    take_targets(t);
    take_model(t);
    take_dataset(t);
    take_timesteps(t);
    take_schedule(t);
    take_optimizer(t);
    take_validation(t);
}

// musubi-tuner: where it differs from sd-scripts in more than configs/peers/musubi.toml can say.
#include "peers/kohya.h"

// The training command needs the VAE and the text encoders only for its samples, so may not name them.
static void take_cache_commands(Translation *t) {
    const char *script, *flag;
    json_t *flags, *value;
    json_object_foreach(t->file->other_commands, script, flags) {
        if (!peer_list_has(json_string_value(peer_section(t->peer, "cache_scripts")), script))
            continue;
        json_object_foreach(flags, flag, value) {
            if (!peer_list_has(json_string_value(peer_section(t->peer, "cache_flags")), flag))
                continue;
            const char *own = setting_text(t, flag);
            if (!own)
                json_object_set(t->settings, flag, value);
            else if (strcmp(own, json_string_value(value)) != 0)
                options_warn(t->options, "%s: %s has another %s than the training command, whose own counts",
                             t->file->path, script, flag);
        }
    }
}

void musubi_prepare(Translation *t) {
    kohya_read_config_file(t);
    take_cache_commands(t);
    // Its modules can be imported with or without their package's name.
    const char *package = "musubi_tuner.", *module = setting_text(t, "network_module");
    if (module && string_starts_with(module, package))
        setting_rewrite(t, "network_module", "%s", module + strlen(package));
}

// sigmoid(-x / 2) of a normal x is our logit_normal, at half the mean and the deviation.
static void take_log_snr(Translation *t) {
    static const char *const keys[] = {"logit_mean", "logit_std"};
    for (int i = 0; i < COUNT_OF(keys); i++) {
        double value = i;
        const char *text = setting_text(t, keys[i]);
        if (!text || text_to_real(text, &value))
            setting_rewrite(t, keys[i], "%.15g", value / 2);
    }
    setting_rewrite(t, "timestep_sampling", "logit_normal");
}

// Its sigma indexes an unshifted table, from the noisy end. The other samplings give the noise level itself,
// and take only the loss's weights from weighting_scheme.
static void take_timesteps(Translation *t) {
    const char *sampling = setting_text(t, "timestep_sampling");
    bool is_typed = options_typed(t->options, "timestep-sampling");
    bool is_table = !is_typed && (!sampling || !strcmp(sampling, "sigma"));
    kohya_take_noise_range(t, is_table);
    if (is_table) {
        json_object_del(t->settings, "timestep_sampling");
        setting_drop(t, "discrete_flow_shift", "discrete-flow-shift",
                     "with timestep_sampling = sigma, here or in musubi-tuner; set that to shift");
        setting_drop(t, "preserve_distribution_shape", "min-sigma", "with timestep_sampling = sigma");
    }
    take_weighting_scheme(t, "none");
    if (!is_typed && sampling && !strcmp(sampling, "logsnr"))
        take_log_snr(t);
}

void musubi_interpret(Translation *t) {
    if (string_starts_with(t->script_kind, "other"))
        translation_fault(
            t, "%s trains a model or a method that dit does not have; of musubi-tuner's, it has %s",
            t->file->script, json_string_value(peer_section(t->peer, "models")));
    if (setting_take_flag(t, "fp8_scaled"))
        json_object_set_new(t->settings, "fp8_base", json_true());
    if (setting_is_on(t, "sample_prompts") && family_fact(t, "prompts_warning"))
        translation_warn_in(t, "validation-seed", family_text(t, "prompts_warning", ""));
    kohya_take_recipe(t);
    take_timesteps(t);
}

// Settings that several trainers share, mostly because they build on diffusers.
#include "base/json_keys.h"
#include "peers/translation.h"

enum { MAX_BLOCK_NUMBER = 255, MAX_KEYWORD_WORDS = 1000 };

json_t *take_keyword_arguments(Translation *t, const char *key) {
    const char *text = setting_take(t, key);
    char *copy = string_copy(text ? text : ""), *rest = copy;
    json_t *arguments = json_object(), *values = NULL;
    int count = 0;
    for (char *word; count < MAX_KEYWORD_WORDS && (word = strsep(&rest, " \t\n,'\"()[]")); count += !!*word) {
        char *value = strchr(word, '=');
        if (value || (*word && !values)) {
            values = json_array();
            int length = (int)min_i64((int64_t)strcspn(word, "="), 60);
            if (json_get_by_part(arguments, word, (size_t)length))
                translation_warn_in(t, "dit-train", "%s: %.*s is given twice, and only its last value counts",
                                    key, length, word);
            json_set_by_part(arguments, word, strcspn(word, "="), values);
        }
        const char *item = value ? value + 1 : word;
        if (*item)
            json_array_append_new(values, json_string_nocheck(item));
    }
    free(copy);
    return arguments;
}

static bool apply_optimizer_argument(Translation *t, const char *name, const json_t *values) {
    static const char *const renamed[][2] = {{"weight_decay", "adam_weight_decay"},
                                             {"eps", "adam_epsilon"},
                                             {"beta3", "prodigy_beta3"},
                                             {"decouple", "prodigy_decouple"},
                                             {"use_bias_correction", "prodigy_use_bias_correction"},
                                             {"safeguard_warmup", "prodigy_safeguard_warmup"}};
    static const char *const fixed[][2] = {{"relative_step", "false"},
                                           {"scale_parameter", "false"},
                                           {"warmup_init", "false"},
                                           {"clip_threshold", "1"},
                                           {"decay_rate", "-0.8"},
                                           {"amsgrad", "false"},
                                           {"d_coef", "1"},
                                           {"d0", "1e-6"},
                                           {"growth_rate", "inf"},
                                           {"slice_p", "1"},
                                           {"beta3", "none"}};
    const char *text = value_text(t, values);
    for (int i = 0; i < COUNT_OF(fixed); i++)
        if (!strcmp(name, fixed[i][0]) && same_value_text(text, fixed[i][1]))
            return true;
    for (int i = 0; i < COUNT_OF(renamed); i++)
        if (!strcmp(name, renamed[i][0]) && json_array_size(values) == 1) {
            setting_put_text(t, renamed[i][1], text);
            return true;
        }
    if (strcmp(name, "betas") != 0 || json_array_size(values) != 2)
        return name_position(name, "fused|foreach") >= 0;
    setting_put_text(t, "adam_beta1", value_text(t, json_array_get(values, 0)));
    setting_put_text(t, "adam_beta2", value_text(t, json_array_get(values, 1)));
    return true;
}

void apply_optimizer_arguments(Translation *t, const char *key, json_t *arguments) {
    const char *name;
    const json_t *values;
    json_object_foreach(arguments, name, values) {
        if (apply_optimizer_argument(t, name, values) || !translation_decides(t, "optimizer"))
            continue;
        translation_refuse(t, translation_format(t, "%s: %.60s=%.60s", key, name, value_text(t, values)),
                           "remove it to train without");
    }
}

void take_8bit_adam(Translation *t) {
    const char *optimizer = setting_text(t, "optimizer");
    if ((!optimizer || !strcasecmp(optimizer, "adamw")) && setting_take_flag(t, "use_8bit_adam"))
        json_object_set_new(t->settings, "optimizer", json_string("adamw8bit"));
}

void take_weighting_scheme(Translation *t, const char *absent) {
    const char *given = setting_text(t, "weighting_scheme"), *scheme = given ? given : absent;
    bool draws = name_position(scheme, "logit_normal|mode") >= 0;
    bool weighs = name_position(scheme, "sigma_sqrt|cosmap") >= 0;
    if (!draws && !weighs && name_position(scheme, "none|uniform") < 0)
        translation_fault(
            t, "weighting_scheme takes none|uniform|logit_normal|mode|sigma_sqrt|cosmap, not '%.80s'",
            scheme);
    const char *sampling = setting_text(t, "timestep_sampling");
    if (draws && sampling && strcmp(sampling, scheme) != 0)
        setting_drop(t, "weighting_scheme", "timestep-sampling",
                     "beside timestep_sampling, which decides the same");
    setting_take(t, "weighting_scheme");
    setting_imply(t, !given || sampling, "timestep_sampling", draws ? scheme : "uniform");
    if (weighs)
        setting_put_text(t, "loss_weighting", scheme);
}

void drop_constant_warmup(Translation *t) {
    const char *schedule = setting_chosen(t, "lr_scheduler");
    if (t->peer == PEER_SIMPLETUNER || (schedule[0] && strcasecmp(schedule, "constant") != 0))
        return;
    json_object_del(t->defaults, "lr_warmup_steps");
    if (setting_take_flag(t, "lr_warmup_steps") + setting_take_flag(t, "lr_warmup_ratio"))
        translation_warn(t, "lr-warmup-steps",
                         "%s's constant schedule ignores lr_warmup_steps, and so does this run; to warm up, "
                         "set lr_scheduler to constant_with_warmup",
                         peer_title(t->peer));
}

static bool mark_blocks(const char *list, bool *chosen) {
    for (char *end; *list; list = end + strspn(end, ", ")) {
        long first = strtol(list, &end, 10), last = first;
        if (end > list && *end == '-')
            last = strtol(end + 1, &end, 10);
        if (end == list || first < 0 || last < first || last > MAX_BLOCK_NUMBER)
            return false;
        while (first <= last)
            chosen[first++] = true;
    }
    return true;
}

const char *block_pattern(Translation *t, const char *key, const char *list) {
    bool chosen[MAX_BLOCK_NUMBER + 1] = {0};
    if (!list || !strcasecmp(list, "all"))
        return "*";
    if (strcasecmp(list, "none") != 0 && !mark_blocks(list, chosen))
        translation_fault(t, "%s takes block numbers such as 0,1,5-8, not '%.80s'; correct it", key, list);
    char *numbers = NULL;
    for (int i = 0; i <= MAX_BLOCK_NUMBER; i++)
        if (chosen[i])
            string_append(&numbers, "%s%d", numbers ? "|" : "", i);
    return translation_format(t, "@(%s)", numbers ? options_keep(t->options, numbers) : "none");
}

void take_launcher(Translation *t) {
    const char *name;
    const json_t *value;
    json_object_foreach(t->file->launcher, name, value) {
        const char *text = json_string_value(value);
        // kohya's own default overrides the launcher's.
        if (!strcmp(name, "mixed_precision") && t->peer != PEER_KOHYA && !setting_text(t, name))
            setting_put_text(t, name, text);
        else if (name_position(name, "multi_gpu|num_processes|num_machines|nproc_per_node|nnodes|num_gpus") >=
                     0 &&
                 !same_value_text(text, "1"))
            translation_warn_in(t, "dit-train",
                                "the launcher's %s has no effect; for several GPUs, and their larger batch, "
                                "start dit-train with mpirun -np N",
                                name);
        else if (name_position(name, "config_file|gpu_ids|cpu|CUDA_VISIBLE_DEVICES") >= 0)
            translation_warn_in(
                t, "dit-train",
                "the launcher's %s has no effect; --device, --mixed-precision and mpirun choose "
                "how dit-train runs",
                name);
        else
            string_append(&t->unneeded, "%sthe launcher's %.80s", t->unneeded ? ", " : "", name);
    }
}

void leave_resolution_to_dit_bucket(Translation *t) {
    if (options_find(t->options, "sources") || json_object_get(t->typed, "plan") ||
        json_object_get(t->typed, "benchmark"))
        return;
    json_object_del(t->settings, "resolution");
    json_object_del(t->defaults, "resolution");
}

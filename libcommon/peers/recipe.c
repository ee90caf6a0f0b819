// Settings that several trainers share, mostly because they build on diffusers.
#include "peers/translation.h"

enum { MAX_BLOCK_NUMBER = 255, MAX_KEYWORD_WORDS = 1000 };

void add_defaults(Translation *t, const char *section) {
    AUTO_FREE char *lower = as_keyword(section);
    json_object_update(t->defaults, peer_defaults(t->peer, lower));
}

void take_defaults(Translation *t, bool seems_full) {
    const char *chosen = setting_chosen(t, "model_type");
    t->is_full = chosen[0] ? !strcasecmp(chosen, "full") : seems_full;
    const char *type = t->is_full ? "full" : "lora";
    add_defaults(t, "all");
    add_defaults(t, type);
    add_defaults(t, t->family);
    add_defaults(t, translation_format(t, "%s-%s", t->family, type));
    if (t->variant) {
        add_defaults(t, t->variant);
        add_defaults(t, translation_format(t, "%s-%s", t->variant, type));
    }
    json_object_update(t->defaults, t->implied);
    setting_imply(t, true, "model_type", type);
}

json_t *take_keyword_arguments(Translation *t, const char *key) {
    const char *text = setting_take(t, key);
    AUTO_FREE char *copy = string_copy(text ? text : "");
    json_t *arguments = json_object(), *values = NULL;
    int count = 0;
    for (char *rest = copy; rest && count < MAX_KEYWORD_WORDS;) {
        char *value = strsep(&rest, " \t\n,'\"()[]"), *word = strsep(&value, "=");
        count += value || *word;
        if (value || (*word && !values)) {
            if (json_object_get(arguments, word))
                translation_warn_in_train(t, "%s: %.60s is given twice, and only its last value counts", key,
                                          word);
            values = json_array();
            json_object_set_new_nocheck(arguments, word, values);
        }
        const char *item = value ? value : word;
        if (*item)
            json_array_append_new(values, json_string_nocheck(item));
    }
    return arguments;
}

static bool apply_optimizer_argument(Translation *t, const char *name, const json_t *values) {
    const char *text = value_text(t, values);
    const char *fixed =
        value_text(t, json_object_get(peer_section(PEER_NONE, "fixed_optimizer_arguments"), name));
    const char *ours = json_get_string(peer_section(PEER_NONE, "optimizer_arguments"), name);
    if (fixed && same_value_text(text, fixed))
        return true;
    if (ours && json_array_size(values) == 1) {
        setting_put_text(t, ours, text);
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
        if (!apply_optimizer_argument(t, name, values) && translation_decides(t, "optimizer"))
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
    AUTO_FREE char *numbers = NULL;
    for (int i = 0; i <= MAX_BLOCK_NUMBER; i++)
        if (chosen[i])
            string_append(&numbers, "%s%d", numbers ? "|" : "", i);
    return translation_format(t, "@(%s)", numbers ? numbers : "none");
}

void leave_resolution_to_dit_bucket(Translation *t) {
    if (options_find(t->options, "sources") || json_object_get(t->typed, "plan") ||
        json_object_get(t->typed, "benchmark"))
        return;
    json_object_del(t->settings, "resolution");
    json_object_del(t->defaults, "resolution");
}

// SimpleTuner's lycoris_config, as a LoKr or a LoRA. configs/peers/simpletuner.toml has its keys under
// [lycoris], and each family's module classes.
#include "peers/simpletuner.h"

// LyCORIS leaves w2 whole once the rank is half its longer side, and this is how its users ask for that.
enum { FULL_MATRIX_RANK = 10000 };

static const json_t *lycoris_fact(const Translation *t, const char *key) {
    return json_object_get(peer_section(t->peer, "lycoris"), key);
}

static void refuse_key(Translation *t, const char *key, const char *value, const char *remedy) {
    translation_refuse_value(t, translation_format(t, "lycoris_config's %.80s", key), value, remedy);
}

// `read` lists the keys that the caller deals with.
static void refuse_other_keys(Translation *t, json_t *table, const char *read) {
    const char *key;
    const json_t *value;
    json_object_foreach(table, key, value) {
        const char *neutral = value_text(t, json_object_get(lycoris_fact(t, "neutral"), key)),
                   *text = value_text(t, value), *remedy = json_get_string(lycoris_fact(t, "remedies"), key);
        if (text && !is_comment_key(key) && !peer_list_has(read, key) &&
            !peer_list_has(json_string_value(lycoris_fact(t, "not_needed")), key) &&
            (neutral ? !same_value_text(text, neutral) : value_is_on(value)))
            refuse_key(t, key, text, remedy ? remedy : "remove it to train without");
    }
}

// SimpleTuner and LyCORIS drop a fraction.
static long whole_number(Translation *t, const json_t *table, const char *key, long absent) {
    const char *text = value_text(t, json_object_get(table, key));
    double number;
    if (text && text_to_real(text, &number) && number >= -1 && number <= 1e9)
        return (long)number;
    if (text)
        translation_fault(t, "lycoris_config's %s takes a number, not '%.80s'; correct it", key, text);
    return absent;
}

static bool is_class_of_any_family(const Translation *t, const char *name) {
    const char *family;
    const json_t *facts;
    json_object_foreach(peer_section(t->peer, "families"), family, facts) {
        if (json_object_get(json_object_get(facts, "modules"), name))
            return true;
    }
    return false;
}

// The classes that get adapters, each with its own settings, as a new object.
static json_t *choose_classes(Translation *t, const json_t *preset) {
    json_t *chosen = json_object(), *map = json_object_get(preset, "module_algo_map");
    const char *listed = value_text(t, json_object_get(preset, "target_module"));
    AUTO_FREE char *copy = string_copy(listed ? listed : family_text(t, "default_modules", "Linear"));
    for (char *rest = copy, *name; (name = strsep(&rest, ", "));)
        if (name[0])
            json_object_set_new_nocheck(chosen, name, json_object());
    if (value_is_on(map) && json_object_update(chosen, map) != 0)
        translation_fault(t, "lycoris_config's module_algo_map must be a table; correct it");
    return chosen;
}

static void check_classes(Translation *t, json_t *chosen) {
    AUTO_FREE char *known = NULL;
    const char *name;
    const json_t *value;
    json_object_foreach((json_t *)family_fact(t, "modules"), name, value) string_join(&known, ", ", name);
    bool any = false;
    json_object_foreach(chosen, name, value) {
        if (!json_is_object(value))
            translation_fault(t, "lycoris_config's module_algo_map needs a table for %.80s; correct it",
                              name);
        else if (json_object_get(family_fact(t, "modules"), name))
            any = true;
        else if (is_class_of_any_family(t, name))
            translation_warn_in_train(t, "lycoris_config: this model has no %s; its classes are %s", name,
                                      known);
        else
            refuse_key(t, "module class", name,
                       translation_format(t, "list some of %s in target_module", known));
    }
    if (!any)
        translation_fault(t, "lycoris_config names no class of this model; give target_module some of %s",
                          known);
}

// A class may have its own factor and rank, and may repeat the file's other values.
static void check_overrides(Translation *t, const json_t *config, const char *name, json_t *overrides) {
    const char *key;
    const json_t *value;
    json_object_foreach(overrides, key, value) {
        if (name_position(key, "factor|dim") < 0 && !json_equal(value, json_object_get(config, key)))
            translation_refuse(t, translation_format(t, "lycoris_config's %.60s for %s alone", key, name),
                               "a class may have only its own factor and dim, so remove it");
    }
}

// Sets `option` to "LAYERS=N,..." if some class in module_algo_map has another value than `general`. The
// table lists a class before those that contain it, because the innermost one counts.
static void put_pattern(Translation *t, const json_t *map, const char *key, long general,
                        const char *option) {
    AUTO_FREE char *pattern = NULL;
    bool differs = false;
    const char *name;
    const json_t *layers;
    json_object_foreach((json_t *)family_fact(t, "modules"), name, layers) {
        const json_t *overrides = json_object_get(map, name);
        if (!overrides)
            continue;
        long own =
            value_is_on(json_object_get(overrides, key)) ? whole_number(t, overrides, key, 0) : general;
        differs = differs || own != general;
        string_join(&pattern, ",", translation_format(t, "%s=%ld", json_string_value(layers), own));
    }
    if (differs)
        setting_put_text(t, option, pattern);
}

static void take_layers(Translation *t, const json_t *config, const json_t *preset) {
    json_auto_t *chosen = choose_classes(t, preset);
    check_classes(t, chosen);
    AUTO_FREE char *target = NULL;
    const char *name;
    const json_t *layers;
    json_object_foreach((json_t *)family_fact(t, "modules"), name, layers) {
        if (json_object_get(chosen, name))
            string_join(&target, ",", json_string_value(layers));
        check_overrides(t, config, name, json_object_get(chosen, name));
    }
    if (target)
        setting_imply(t, setting_text(t, "lora_target") != NULL, "lora_target", target);
}

static void take_sizes(Translation *t, const json_t *config, const json_t *map, bool is_lokr) {
    long rank = whole_number(t, config, "linear_dim", 4), alpha = whole_number(t, config, "linear_alpha", 1);
    if (is_lokr) {
        long factor = whole_number(t, config, "factor", -1);
        setting_put(t, "lokr_factor", "%ld", factor);
        put_pattern(t, map, "factor", factor, "lokr_factor_pattern");
    }
    bool is_full_matrix = is_lokr && value_is_on(json_object_get(config, "full_matrix"));
    if (!is_full_matrix)
        put_pattern(t, map, "dim", rank, "rank_pattern");
    if (is_full_matrix || (is_lokr && rank >= FULL_MATRIX_RANK && !setting_text(t, "rank_pattern"))) {
        setting_put(t, "lokr_full_matrix", "true");
        return;
    }
    setting_put(t, "lora_rank", "%ld", rank);
    if (alpha != 0) // which stands for the rank
        setting_put(t, "lora_alpha", "%ld", alpha);
}

static void take_config(Translation *t, json_t *config) {
    const char *algo = value_text(t, json_object_get(config, "algo"));
    const char *method =
        json_get_string(lycoris_fact(t, "algos"), options_keep(t->options, as_keyword(algo ? algo : "lora")));
    if (!method) {
        refuse_key(t, "algo", algo, "set it to lokr or lora");
        return;
    }
    bool is_lokr = !strcmp(method, "lokr");
    if (is_lokr)
        setting_put(t, "use_lokr", "true");
    json_t *preset = json_object_get(config, "apply_preset");
    if (value_is_on(preset) && !json_is_object(preset))
        translation_fault(t, "lycoris_config's apply_preset must be a table; correct it");
    refuse_other_keys(t, config, "algo linear_dim linear_alpha factor full_matrix apply_preset");
    // There, as here, the adapter to start from decides the layers and their sizes.
    if (setting_chosen(t, "init_lora")[0])
        return;
    if (is_lokr && setting_text(t, "init_lokr_norm"))
        translation_refuse_value(t, "init_lokr_norm", setting_take(t, "init_lokr_norm"),
                                 "remove it to start as LyCORIS does, with no change to the model");
    refuse_other_keys(t, preset, "target_module module_algo_map");
    take_layers(t, config, preset);
    take_sizes(t, config, json_object_get(preset, "module_algo_map"), is_lokr);
}

void simpletuner_take_lycoris(Translation *t) {
    if (value_is_on(json_object_get(t->typed, "use_lokr")) || setting_is_on(t, "use_lokr"))
        json_object_del(t->defaults, "lora_dropout"); // a LoKr has none
    if (t->is_full || !setting_take(t, "lora_type"))
        return;
    AUTO_FREE char *replaced = string_copy(json_string_value(lycoris_fact(t, "replaces")));
    for (char *rest = replaced, *key; (key = strsep(&rest, " "));) {
        if (setting_is_on(t, key))
            setting_drop(t, key, "use-lokr", "with LyCORIS in SimpleTuner, nor here; lycoris_config decides");
        setting_take(t, key);
    }
    json_object_del(t->defaults, "lora_dropout");
    json_object_del(t->defaults, "lora_target");
    const char *name = setting_take(t, "lycoris_config");
    if (!options_find(t->options, "use-lokr")) {
        setting_take(t, "init_lokr_norm"); // whether it is needed is for dit-train to say
        return;
    }
    name = name ? name : json_string_value(lycoris_fact(t, "default_file"));
    const char *path = options_config_path(t->options, name, PATH_TO_READ);
    json_auto_t *config = NULL;
    Error error;
    if (!document_load(path, &config, &error))
        translation_fault(t, "lycoris_config: %s", error.message);
    else if (!json_is_object(config))
        translation_fault(t, "lycoris_config: %s is a list; write {\"algo\": \"lokr\"}", path);
    else if (!family_fact(t, "modules"))
        translation_refuse(t, "lycoris_config for this model", "give --use-lokr and --lora-target instead");
    else
        take_config(t, config);
}

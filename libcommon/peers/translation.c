#include "peers/translation.h"

#include "base/json.h"
#include "base/memory.h"

static const struct {
    bool (*is_full)(Translation *t);
    void (*interpret)(Translation *t);
} interpreters[PEER_COUNT] = {[PEER_SIMPLETUNER] = {simpletuner_is_full, simpletuner_interpret},
                              [PEER_KOHYA] = {kohya_is_full, kohya_interpret},
                              [PEER_XFLUX] = {xflux_is_full, xflux_interpret},
                              [PEER_DIFFUSERS] = {diffusers_is_full, diffusers_interpret}};

static json_t *typed_settings(const Options *options) {
    json_t *all = options_to_json(options), *value;
    const char *key;
    void *next;
    json_object_foreach_safe(all, next, key, value) {
        if (!options_typed(options, key))
            json_object_del(all, key);
    }
    return all;
}

// The trainers' GUIs write "" or "None" for a field that was left blank.
static bool is_blank(const char *key, const json_t *value) {
    const char *text = json_string_value(value);
    return text && (!text[0] || !strcmp(text, "None")) && !strstr(key, "negative_prompt");
}

// Puts keywords in lower case, so that the trainers' files can compare them with strcmp.
static void normalize_keyword(Translation *t, const char *key) {
    const char *text = json_get_string(t->settings, key);
    if (!text ||
        name_position(key, "model_family|model_flavour|model_type|model_prediction_type|network_module|"
                           "optimizer|optimizer_type|lr_scheduler|timestep_sampling|weighting_scheme|"
                           "resolution_type|report_to|log_with") < 0)
        return;
    AUTO_FREE char *lower = as_keyword(text);
    json_object_set_new(t->settings, key, json_string_nocheck(lower));
}

static PeerRule rule_for(const Translation *t, const char *key) {
    return peer_rule(t->peer, key, options_use_of(t->options, key) != USE_UNKNOWN);
}

static void normalize(Translation *t, const char *key) {
    // diffusers has no front end, and requires an instance_prompt, which may be empty.
    bool is_meant = t->peer == PEER_DIFFUSERS && !strcmp(key, "instance_prompt");
    if (t->peer != PEER_NONE && !is_meant && is_blank(key, json_object_get(t->settings, key)))
        json_object_set_new(t->settings, key, json_null());
    normalize_keyword(t, key);
}

static bool asks_for_nothing(Translation *t, const char *key, const char *unless) {
    if (!setting_is_on(t, key))
        return true;
    AUTO_FREE char *lower = as_keyword(setting_text(t, key));
    return unless && (same_value_text(lower, unless) || name_position(lower, unless) >= 0);
}

// Of two names for one option, the later counts in our own files, as on a command line.
static void take_alias(Translation *t, const char *key, const Option *option) {
    const char *ours = options_keep(t->options, option_key(option->name));
    if (t->peer == PEER_NONE && !setting_text(t, ours))
        return;
    void *next = t->peer == PEER_NONE ? json_object_iter_at(t->settings, key) : NULL;
    while (next && strcmp(json_object_iter_key(next), ours) != 0)
        next = json_object_iter_next(t->settings, next);
    if (next)
        setting_move(t, ours, key);
    else
        setting_move(t, key, ours);
}

static void apply_rule(Translation *t, const char *key) {
    PeerRule rule = rule_for(t, key);
    const Binding *binding = options_find(t->options, key);
    if (rule.kind == RULE_RENAMED) {
        setting_move(t, key, rule.text);
    } else if (rule.kind == RULE_NOT_NEEDED) {
        setting_ignore(t, key);
    } else if (rule.kind == RULE_REFUSED || rule.kind == RULE_UNUSED) {
        bool is_asked = !asks_for_nothing(t, key, rule.unless);
        const char *text = setting_take(t, key);
        if (is_asked && rule.kind == RULE_REFUSED)
            translation_refuse_value(t, key, text, rule.text);
        else if (is_asked)
            translation_warn_in(t, rule.tool, "%s has no effect: %s", key, rule.text);
    } else if (binding && name_position(key, binding->option->aliases) >= 0) {
        take_alias(t, key, binding->option);
    }
}

static void ignore_if_interpreted(Translation *t, const char *key) {
    if (rule_for(t, key).kind == RULE_INTERPRETED)
        setting_ignore(t, key);
}

// Inside double quotes, "out\test" is valid in every syntax, and holds a tab.
static void check_path(Translation *t, const char *key) {
    const Binding *binding = options_find(t->options, key);
    OptionKind kind = binding ? binding->option->kind : OPTION_FLAG;
    const char *text =
        kind == OPTION_PATH || kind == OPTION_PATHS || kind == OPTION_MODEL ? setting_text(t, key) : NULL;
    if (text && strpbrk(text, "\a\b\f\n\r\t\v") && !path_exists(text))
        translation_fault(t,
                          "%s has a control character in it; a backslash inside double quotes starts an "
                          "escape, so write paths with /",
                          key);
}

// Over the names that are there at the start, so that `visit` may edit the settings.
static void for_each_setting(Translation *t, void (*visit)(Translation *t, const char *key)) {
    json_t *copy = json_copy(t->settings), *value;
    const char *key;
    json_object_foreach(copy, key, value) visit(t, key);
    json_decref(copy);
}

static void add_defaults(Translation *t, const char *section) {
    json_object_update(t->defaults, peer_defaults(t->peer, section));
}

static bool is_set(const Translation *t, const char *key) {
    const json_t *value = json_object_get(t->settings, key);
    return json_object_get(t->typed, key) || (value && !json_is_null(value));
}

static bool is_on_anywhere(const Translation *t, const char *key) {
    return setting_is_on(t, key) || value_is_on(json_object_get(t->typed, key));
}

// A default also gives way to an option that decides the same thing in another way.
static bool is_overruled(const Translation *t, const char *key, const Option *option) {
    const Binding *rival = options_find_rival(t->options, option);
    return is_set(t, key) ||
           (rival && is_on_anywhere(t, options_keep(t->options, option_key(rival->option->name)))) ||
           (name_position(key, "lora_rank|lora_alpha") >= 0 && is_on_anywhere(t, "init_lora"));
}

static void drop_overruled_defaults(Translation *t) {
    // dit-lora is no stage of a run, though some of its options have the same names.
    bool is_stage = options_find(t->options, "sources") || options_find(t->options, "device");
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(t->defaults, next, key, value) {
        const Binding *binding = options_find(t->options, key);
        if (!is_stage || !binding || is_overruled(t, key, binding->option))
            json_object_del(t->defaults, key);
    }
}

static void interpret(Translation *t) {
    t->family = find_family(t);
    if (t->peer == PEER_KOHYA)
        kohya_take_architecture(t);
    const char *chosen_type = setting_chosen(t, "model_type");
    t->is_full = chosen_type[0] ? !strcasecmp(chosen_type, "full") : interpreters[t->peer].is_full(t);
    const char *type = t->is_full ? "full" : "lora";
    add_defaults(t, "all");
    add_defaults(t, type);
    add_defaults(t, t->family);
    add_defaults(t, translation_format(t, "%s-%s", t->family, type));
    setting_imply(t, true, "model_type", type);
    interpreters[t->peer].interpret(t);
    add_defaults(t, setting_chosen(t, "optimizer"));
    drop_constant_warmup(t);
    drop_overruled_defaults(t);
}

static void remark_on_defaults(Translation *t) {
    AUTO_FREE char *list = NULL;
    const char *name;
    const json_t *value;
    json_object_foreach(t->defaults, name, value) {
        const Option *option = options_find(t->options, name)->option;
        const char *ours = option->initial ? option->initial : option->kind == OPTION_FLAG ? "false" : "";
        const char *theirs = value_text(t, value);
        if (!same_value_text(ours, theirs))
            string_append(&list, " --%s=%s", option->name, options_keep(t->options, shell_word(theirs)));
    }
    if (list)
        options_remark(t->options, REMARK_NOTE,
                       string_format("%s: taking %s's defaults:%s", t->path, peer_title(t->peer), list));
}

bool translate_config(Options *options, const char *path, ConfigFile *file, Error *error) {
    const char *unread = peer_unread_kind(file->settings);
    if (unread)
        return fail_usage(error, "%s", unread);
    Peer peer = peer_recognise(file->settings, file->script);
    Translation *t = &(Translation){.options = options,
                                    .path = path,
                                    .peer = peer,
                                    .file = file,
                                    .script_kind = peer_script_kind(peer, file->script),
                                    .settings = file->settings,
                                    .typed = typed_settings(options),
                                    .defaults = file->defaults};
    options->is_foreign = peer != PEER_NONE;
    options->foreign_names = options_keep(options, peer_names(peer));
    for_each_setting(t, normalize);
    for_each_setting(t, apply_rule);
    take_launcher(t);
    if (peer != PEER_NONE)
        interpret(t);
    describe_services(t);
    for_each_setting(t, ignore_if_interpreted);
    for_each_setting(t, check_path);
    remark_on_defaults(t);
    if (t->unneeded)
        options_remark(options, REMARK_NOTE, string_format("%s: not needed here: %s", path, t->unneeded));
    json_decref(t->typed);
    free(t->unneeded);
    return true;
}

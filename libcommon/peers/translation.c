#include "peers/translation.h"

#include "peers/kohya.h"

// Their values are put in lower case, so that the trainers' files can compare them with strcmp.
#define KEYWORD_SETTINGS                                                                                   \
    "model_family|model_flavour|model_type|model_prediction_type|network_module|optimizer|optimizer_type|" \
    "lr_scheduler|timestep_sampling|weighting_scheme|resolution_type|report_to|log_with"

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

static PeerRule rule_for(const Translation *t, const char *key) {
    return peer_rule(t->peer, key, options_use_of(t->options, key) != USE_UNKNOWN);
}

static void clear_if_unset(Translation *t, const char *key) {
    const char *value;
    const json_t *names;
    json_object_foreach(peer_section(t->peer, "unset"), value, names) {
        const char *text = peer_list_has(json_string_value(names), key) ? setting_text(t, key) : NULL;
        if (text && same_value_text(text, value))
            json_object_set_new(t->settings, key, json_null());
    }
}

static void normalize(Translation *t, const char *key) {
    clear_if_unset(t, key);
    const char *text = json_get_string(t->settings, key);
    if (!text)
        return;
    // The trainers' GUIs write "" or "None" for a field that was left blank. diffusers has no GUI, and
    // requires an instance_prompt, which may be empty.
    bool may_be_blank = t->peer == PEER_NONE || strstr(key, "negative_prompt") ||
                        (peer_is(t->peer, "diffusers") && !strcmp(key, "instance_prompt")) ||
                        peer_list_has(json_string_value(peer_section(t->peer, "may_be_blank")), key);
    if (!may_be_blank && (!text[0] || !strcmp(text, "None"))) {
        json_object_set_new(t->settings, key, json_null());
    } else if (name_position(key, KEYWORD_SETTINGS) >= 0) {
        AUTO_FREE char *lower = as_keyword(text);
        json_object_set_new(t->settings, key, json_string_nocheck(lower));
    }
}

// A setting that is off, or has a value that the rule accepts, asks for nothing.
static void refuse_or_warn(Translation *t, const char *key, PeerRule rule) {
    bool is_on = setting_is_on(t, key);
    const char *text = setting_take(t, key);
    AUTO_FREE char *lower = is_on ? as_keyword(text) : NULL;
    if (!is_on ||
        (rule.unless && (same_value_text(lower, rule.unless) || name_position(lower, rule.unless) >= 0)))
        return;
    if (rule.kind == RULE_REFUSED)
        translation_refuse_value(t, key, text, rule.text);
    else
        translation_warn_in(t, rule.warns_with,
                            translation_format(t, "%s has no effect: %s", key, rule.text));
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
    // A front end's names are not ours.
    const Binding *binding = peer_section(t->peer, "becomes") ? NULL : options_find(t->options, key);
    if (rule.kind == RULE_RENAMED)
        setting_move(t, key, rule.text);
    else if (rule.kind == RULE_NOT_NEEDED)
        setting_ignore(t, key);
    else if (rule.kind == RULE_REFUSED || rule.kind == RULE_UNUSED)
        refuse_or_warn(t, key, rule);
    else if (binding && name_position(key, binding->option->aliases) >= 0)
        take_alias(t, key, binding->option);
}

// The meaning of a value may depend on the family, which the other settings tell.
static void apply_rule_unless_mapped(Translation *t, const char *key) {
    if (!peer_maps_values(t->peer, key))
        apply_rule(t, key);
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
    json_auto_t *copy = json_copy(t->settings);
    const char *key;
    const json_t *value;
    json_object_foreach(copy, key, value) visit(t, key);
}

static bool is_on_anywhere(const Translation *t, const char *key) {
    return setting_is_on(t, key) || value_is_on(json_object_get(t->typed, key));
}

// A default also gives way to an option that decides the same thing in another way.
static bool is_overruled(Translation *t, const char *key, const Option *option) {
    const Binding *rival = options_find_rival(t->options, option);
    return json_object_get(t->typed, key) || setting_text(t, key) ||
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

// What comes before a saved command's script.
static void take_launcher(Translation *t) {
    const char *name;
    const json_t *value;
    json_object_foreach(t->file->launcher, name, value) {
        const char *text = json_string_value(value);
        // The trainer's own default may override the launcher's.
        if (!strcmp(name, "mixed_precision") && !peer_section(t->peer, "ignores_launcher_precision") &&
            !setting_text(t, name))
            setting_put_text(t, name, text);
        else if (name_position(name, "multi_gpu|num_processes|num_machines|nproc_per_node|nnodes|num_gpus") >=
                     0 &&
                 !same_value_text(text, "1"))
            translation_warn_in_train(
                t,
                "the launcher's %s has no effect; for several GPUs, and their larger batch, "
                "start dit-train with mpirun -np N",
                name);
        else if (name_position(name, "config_file|gpu_ids|cpu|CUDA_VISIBLE_DEVICES") >= 0)
            translation_warn_in_train(
                t,
                "the launcher's %s has no effect; --device, --mixed-precision and mpirun choose "
                "how dit-train runs",
                name);
        else
            string_append(&t->unneeded, "%sthe launcher's %.80s", t->unneeded ? ", " : "", name);
    }
}

static void warn_of_other_scripts(Translation *t) {
    const char *script;
    const json_t *flags;
    json_object_foreach(t->file->other_commands, script, flags) {
        if (!peer_list_has(json_string_value(peer_section(t->peer, "cache_scripts")), script))
            options_warn(t->options, "%s: line %d runs another script, which is neither run nor read",
                         t->file->path, (int)json_get_int(t->file->lines, script));
    }
}

// diffusers' constant schedule, which most peers use, does not warm up.
static void drop_constant_warmup(Translation *t) {
    const char *schedule = setting_chosen(t, "lr_scheduler");
    if (peer_is(t->peer, "simpletuner") || (schedule[0] && strcasecmp(schedule, "constant") != 0))
        return;
    json_object_del(t->defaults, "lr_warmup_steps");
    if (setting_take_flag(t, "lr_warmup_steps") + setting_take_flag(t, "lr_warmup_ratio"))
        translation_warn(t, "lr-warmup-steps",
                         "%s's constant schedule ignores lr_warmup_steps, and so does this run; to warm up, "
                         "set lr_scheduler to constant_with_warmup",
                         peer_title(t->peer));
}

static void apply_table(Translation *t) {
    for_each_setting(t, normalize);
    const char *key;
    json_t *value;
    json_object_foreach(peer_section(t->peer, "if_absent"), key, value) {
        if (!setting_text(t, key))
            json_object_set(t->settings, key, value);
    }
    for_each_setting(t, apply_rule_unless_mapped);
    if (t->peer == PEER_NONE)
        return;
    t->family = find_family(t);
    t->variant = find_variant(t);
    apply_value_maps(t, apply_rule);
}

// Leaves the settings as those of the trainer that it starts.
static void take_front_end(Translation *t) {
    apply_table(t);
    Hook *hook = peer_hook(t->peer);
    if (hook)
        hook(t);
    for_each_setting(t, ignore_if_interpreted);
    t->peer = peer_named(json_string_value(peer_section(t->peer, "becomes")));
}

static void interpret(Translation *t) {
    Hook *hook = peer_hook(t->peer);
    if (hook)
        hook(t);
    else
        take_defaults(t, false);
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
        options_remark(
            t->options, REMARK_NOTE,
            string_format("%s: taking %s's defaults:%s", t->file->path, peer_title(t->peer), list));
}

static void translate(Translation *t) {
    if (refuse_other_kind(t))
        return;
    Hook *prepare = peer_preparation(t->peer);
    if (prepare)
        prepare(t);
    if (peer_section(t->peer, "becomes"))
        take_front_end(t);
    apply_table(t);
    if (peer_section(t->peer, "is_answered")) {
        onetrainer_answer(t);
        return;
    }
    take_launcher(t);
    warn_of_other_scripts(t);
    if (t->peer != PEER_NONE)
        interpret(t);
    describe_services(t);
    stand_in_for_plan(t);
    for_each_setting(t, ignore_if_interpreted);
    for_each_setting(t, check_path);
    remark_on_defaults(t);
    if (t->unneeded)
        options_remark(t->options, REMARK_NOTE,
                       string_format("%s: not needed here: %s", t->file->path, t->unneeded));
}

void translate_config(Options *options, ConfigFile *file) {
    Peer peer = peer_recognise(file->settings, file->script);
    Translation *t = &(Translation){.options = options,
                                    .peer = peer,
                                    .file = file,
                                    .script_kind = peer_script_kind(peer, file->script),
                                    .settings = file->settings,
                                    .typed = typed_settings(options),
                                    .defaults = file->defaults,
                                    .implied = json_object()};
    options->is_foreign = peer != PEER_NONE;
    options->foreign_names = options_keep(options, peer_names(peer));
    translate(t);
    json_decref(t->typed);
    json_decref(t->implied);
    free(t->unneeded);
}

// kohya's GUI: turns the fields that it saves into the options that it would give to sd-scripts.
#include "peers/kohya.h"

// The first tab that has one of the file's fields to itself.
static const char *tab_of(const Translation *t) {
    const char *tab, *field;
    const json_t *facts, *value;
    json_object_foreach(peer_section(t->peer, "tabs"), tab, facts) {
        json_object_foreach(t->file->spellings, field, value) {
            if (peer_list_has(json_get_string(facts, "own_fields"), field))
                return tab;
        }
    }
    return "dreambooth";
}

static const json_t *tab_fact(const Translation *t, const char *tab, const char *key) {
    return json_object_get(json_object_get(peer_section(t->peer, "tabs"), tab), key);
}

// A field that the file lacks keeps the value that the GUI starts with. A blank one does not.
static void fill_absent_fields(Translation *t, const char *tab) {
    json_auto_t *initial = json_copy(peer_section(t->peer, "initial"));
    json_object_update(initial, (json_t *)tab_fact(t, tab, "initial"));
    json_object_update(initial, (json_t *)family_fact(t, "initial"));
    AUTO_FREE char *list = NULL;
    const char *field;
    json_t *value;
    json_object_foreach(initial, field, value) {
        if (json_object_get(t->settings, field))
            continue;
        json_object_set(t->settings, field, value);
        string_append(&list, "%s%s=%s", list ? ", " : "", field, value_text(t, value));
    }
    if (list)
        options_remark(t->options, REMARK_NOTE,
                       string_format("%s: taking the GUI's defaults: %s", t->file->path, list));
}

static void remove_fields(Translation *t, const char *list) {
    const char *field;
    json_t *value;
    void *next;
    json_object_foreach_safe(t->settings, next, field, value) {
        if (peer_list_has(list, field))
            json_object_del(t->settings, field);
    }
}

// Each model has fields of its own for the encoders that they share.
static void move_fields(Translation *t, json_t *moves) {
    const char *from;
    const json_t *to;
    json_object_foreach(moves, from, to) {
        if (json_object_get(t->settings, from))
            json_object_del(t->settings, json_string_value(to));
        setting_move(t, from, json_string_value(to));
    }
}

static void take_network_fields(Translation *t) {
    const json_t *table = peer_section(t->peer, "network_fields");
    const char *module = setting_chosen(t, "network_module"), *field;
    if (setting_take_flag(t, "split_mode") && !strcmp(module, "networks.lora_flux"))
        setting_put_text(t, "train_blocks", "single");
    if (!setting_take_flag(t, "train_lora_ggpo"))
        remove_fields(t, "ggpo_*");
    if (strcmp(setting_chosen(t, "algo"), "lokr") != 0)
        remove_fields(t, "decompose_both");
    json_t *arguments = json_array(), *value;
    json_object_foreach(t->settings, field, value) {
        // As in Python, the text "0" counts and the number does not.
        if (peer_list_has(json_get_string(table, module), field) &&
            (json_is_string(value) || value_is_on(value)))
            json_array_append_new(arguments,
                                  json_text(translation_format(t, "%s=%s", field, value_text(t, value))));
    }
    json_object_foreach((json_t *)table, module, value) remove_fields(t, json_string_value(value));
    json_object_set_new(t->settings, "network_args", arguments);
    if (!setting_is_on(t, "unet_lr")) // the GUI then trains CLIP too
        setting_take(t, "network_train_unet_only");
}

// The tab makes its table of captions from their files, unless it is told that the table is there.
static void take_fine_tune_images(Translation *t) {
    const char *folder = setting_take(t, "train_dir"), *table = setting_take(t, "caption_metadata_filename");
    bool makes_table = setting_take_flag(t, "create_caption");
    setting_move(t, "image_folder", "train_data_dir");
    json_object_set_new(t->settings, "enable_bucket", json_true());
    if (setting_is_on(t, "dataset_config"))
        return;
    if (makes_table || !table) {
        setting_move(t, "dataset_repeats", "repeats");
        setting_put_text(t, "kohya_folders", "never");
    } else {
        setting_put_text(t, "in_json", options_keep(t->options, path_join(folder ? folder : "", table)));
    }
}

// `epoch` counts only where the GUI has no steps and can count the images.
static void take_length(Translation *t, bool is_fine_tune) {
    bool counts_images = !setting_is_on(t, "dataset_config");
    if (counts_images && !setting_is_on(t, "max_train_steps") && !setting_is_on(t, "max_train_epochs"))
        setting_move(t, "epoch", "max_train_epochs");
    else if (!counts_images && !setting_is_on(t, "max_train_steps") && !setting_is_on(t, "max_train_epochs"))
        setting_drop(t, "epoch", "max-train-steps",
                     "beside dataset_config, here or in the GUI; give max_train_epochs");
    else if (setting_is_on(t, "max_train_epochs"))
        return;
    const char *key = setting_is_on(t, "max_train_steps") ? "max_train_steps" : "max_train_epochs";
    double length = 0;
    if (!is_fine_tune || !counts_images || !setting_is_on(t, "flip_aug"))
        return;
    setting_take_number(t, key, &length);
    setting_put(t, key, "%lld", ((long long)length + 1) / 2);
    translation_warn_in_train(t, "flip_aug halves the run's length, as in the GUI's fine-tune tab");
}

static void take_warmup(Translation *t) {
    double percent = 0;
    if (setting_is_on(t, "lr_warmup_steps") && setting_is_on(t, "lr_warmup"))
        setting_drop(t, "lr_warmup", "lr-warmup-steps", "beside lr_warmup_steps, which decides the same");
    setting_take_number(t, "lr_warmup", &percent);
    if (percent > 0)
        setting_put(t, "lr_warmup_ratio", "%.15g", percent / 100);
}

// The GUI passes on no field that is off. Of the names that are ours too, only the listed ones are its
// fields.
static void remove_fields_that_are_off(Translation *t, const char *tab) {
    const char *field, *lost = json_string_value(tab_fact(t, tab, "loses_zero"));
    json_auto_t *fields = json_copy(t->settings); // whose names outlast their removal
    const json_t *value;
    json_object_foreach(fields, field, value) {
        if (value_is_on(value))
            continue;
        if (peer_list_has(lost, field))
            setting_drop(t, field, "model-type",
                         "at 0, which the GUI leaves out; sd-scripts' default counts");
        else if (options_use_of(t->options, field) == USE_UNKNOWN ||
                 peer_list_has(json_string_value(peer_section(t->peer, "unset_if_off")), field))
            json_object_del(t->settings, field);
    }
}

// They follow the other options on the command line, split at blanks and without their double quotes.
static void take_additional_parameters(Translation *t, const char *text) {
    AUTO_FREE char *copy = text_replace(text, "\"", "");
    json_auto_t *flags = json_object();
    json_t *values = NULL;
    for (char *rest = copy; rest && json_object_size(flags) < MAX_CONFIG_NAMES;) {
        char *word = strsep(&rest, " \t\r\n");
        if (is_flag(word)) {
            AUTO_FREE char *key = option_key(strsep(&word, "=") + 2);
            json_object_set_new_nocheck(flags, key, values = json_array());
        }
        if (word && word[0] && !values)
            translation_fault(t, "additional_parameters must start with a flag, such as --name; correct it");
        else if (word && word[0])
            json_array_append_new(values, json_string_nocheck(word));
    }
    const char *key;
    json_object_foreach(flags, key, values) {
        size_t count = json_array_size(values);
        json_object_set_nocheck(t->settings, key,
                                count > 1 ? values
                                : count   ? json_array_get(values, 0)
                                          : json_true());
        if (!strcmp(key, "lr_warmup_steps"))
            json_object_del(t->settings, "lr_warmup_ratio");
    }
}

// The tools read the prompts' lines from this same file.
static void take_prompts(Translation *t) {
    const char *text = setting_take(t, "sample_prompts"), *path = t->file->path;
    if (!text || !text[strspn(text, " \t\r\n")])
        return;
    if (path_is_file(path) && document_format(path) == DOCUMENT_JSON)
        setting_put_text(t, "sample_prompts", options_keep(t->options, path_absolute(path)));
    else
        translation_warn(t, "validation-prompts",
                         "sample_prompts is read only from a file whose name ends in .json");
}

void kohya_gui_interpret(Translation *t) {
    const char *tab = tab_of(t), *additional = setting_take(t, "additional_parameters");
    bool is_lora = !strcmp(tab, "lora"), is_fine_tune = !strcmp(tab, "finetune");
    const char *checkbox = family_text(t, "checkbox", "");
    if (!t->is_family_known || (json_object_get(t->settings, checkbox) && !setting_is_on(t, checkbox)))
        translation_fault(t, "it is for neither FLUX.1 nor SD3; set flux1_checkbox or sd3_checkbox to true");
    t->script_kind = translation_format(t, "%s-%s", t->family, is_lora ? "lora" : "full");
    fill_absent_fields(t, tab);
    move_fields(t, json_object_get(family_fact(t, "moved"), is_lora ? "lora" : "full"));
    if (is_lora)
        take_network_fields(t);
    if (is_fine_tune)
        take_fine_tune_images(t);
    remove_fields(t, json_string_value(peer_section(t->peer, "not_passed")));
    remove_fields(t, family_text(t, "not_passed", NULL));
    remove_fields(t, json_string_value(tab_fact(t, tab, "not_passed")));
    move_fields(t, peer_section(t->peer, "moved"));
    take_length(t, is_fine_tune);
    take_warmup(t);
    take_prompts(t);
    remove_fields_that_are_off(t, tab);
    if (additional)
        take_additional_parameters(t, additional);
}

// --config: sets the options from a file, in our words or another trainer's.
#include "base/files.h"
#include "base/memory.h"
#include "base/words.h"
#include "cli/options_internal.h"
#include "peers/translation.h"

#include <string.h>

static bool take_scalar(Translation *t, const char *name, const json_t *value, Error *error) {
    if (json_is_object(value) || json_is_array(value) || json_is_null(value))
        return fail_usage(error, "--%s takes one plain value; see %s --help", name, t->options->tool->name);
    const char *text = json_is_string(value) ? json_string_value(value) : value_text(t, value);
    bool took_next;
    return options_take_flag(t->options, name, text, NULL, ORIGIN_CONFIG, &took_next, error);
}

static bool take_setting(Translation *t, const char *name, const json_t *value, Error *error) {
    const Binding *binding = options_find(t->options, name);
    bool takes_value;
    if (json_is_null(value))
        return true;
    if (!binding)
        return t->options->is_rehearsal ||
               options_pass_over(t->options, name, ORIGIN_CONFIG, &takes_value, error);
    if (!json_is_array(value) || !option_is_list(binding->option))
        return take_scalar(t, name, json_array_size(value) == 1 ? json_array_get(value, 0) : value, error);
    bool ok = options_assign(t->options, binding->option->name, NULL, ORIGIN_CONFIG, error);
    for (size_t i = 0; ok && i < json_array_size(value); i++)
        ok = take_scalar(t, name, json_array_get(value, i), error);
    return ok;
}

static void take_settings(Translation *t, json_t *settings, const ConfigFile *file, Error *error) {
    const char *name;
    const json_t *value;
    json_object_foreach(settings, name, value) {
        const char *spelling = json_string_value(json_object_get(file->spellings, name));
        if (take_setting(t, spelling ? spelling : name, value, error))
            continue;
        const char *written = json_string_value(json_object_get(t->written, name));
        int line = (int)json_integer_value(json_object_get(file->lines, written ? written : name));
        if (written)
            error_prefix(error, "%s", written);
        if (line)
            error_prefix(error, "%s, line %d", t->path, line);
        else
            error_prefix(error, "%s", t->path);
        options_fault(t->options, error);
    }
}

static void mark_peer_defaults(Translation *t) {
    const char *name;
    const json_t *value;
    json_object_foreach(t->defaults, name, value) {
        const Binding *binding = options_find(t->options, name);
        t->options->bindings[binding - t->options->bindings].is_peer_default = true;
    }
}

static void remark_on_defaults(Translation *t) {
    char *list = NULL;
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
    free(list);
}

static bool take_file(Options *options, const char *path, ConfigFile *file, Error *error) {
    // A pipe has no folder of its own.
    options->config_directory = path_is_file(path) && strchr(path, '/') && strncmp(path, "/dev/", 5) != 0
                                    ? path_directory(path)
                                    : string_copy("");
    if (json_object_size(file->settings) == 0)
        options_remark(options, REMARK_WARNING, string_format("%s holds no settings", path));
    Translation t;
    bool ok = translation_run(&t, options, path, file, error) || fail_within(error, "%s", path);
    if (ok) {
        take_settings(&t, t.settings, file, error);
        take_settings(&t, t.defaults, file, error);
        mark_peer_defaults(&t);
        remark_on_defaults(&t);
    }
    if (ok && t.unneeded)
        options_remark(options, REMARK_NOTE, string_format("%s: not needed here: %s", path, t.unneeded));
    translation_close(&t);
    return ok;
}

// What was typed for this tool, such as the model, is taken to be typed for the later ones too.
static void copy_typed(const Options *from, Options *to) {
    for (const Binding *typed = from->bindings; typed < from->bindings + from->count; typed++) {
        const Binding *binding = options_find(to, typed->option->name);
        if (typed->origin != ORIGIN_COMMAND_LINE || !binding)
            continue;
        json_t *value = binding_to_json(typed);
        options_assign_json(to, binding->option, value, ORIGIN_COMMAND_LINE, &(Error){0});
        json_decref(value);
    }
}

static void rehearse_later_stages(Options *options, const char *path, ConfigFile *file) {
    Tool tool = *options->tool->later;
    tool.model_family = options->tool->model_family;
    void *settings = NEW(char, (int64_t)tool.settings_bytes);
    Options *later;
    Error error;
    bool ok = options_new(&tool, settings, &later, &error);
    later->is_rehearsal = true;
    copy_typed(options, later);
    if (!ok || !take_file(later, path, file, &error))
        options_fault(later, &error);
    tool.find_faults(settings, later);
    bool is_refused = options->fault_count > 0;
    for (int64_t i = 0; i < later->fault_count; i++) {
        error_set(&error, STATUS_USAGE, "%s", later->faults[i]);
        if (is_refused)
            options_fault(options, &error);
        else
            options_remark(options, REMARK_WARNING,
                           string_format("a later tool will refuse this: %s", error.message));
    }
    options_free(later);
    free(settings);
}

static void find_all_faults(Options *options, const char *path, ConfigFile *file) {
    const Tool *tool = options->tool;
    // A copy, since translation edits the settings.
    ConfigFile as_read = *file;
    as_read.settings = json_copy(file->settings);
    Error error;
    if (!take_file(options, path, file, &error))
        options_fault(options, &error);
    if (options->fault_count && tool->find_faults)
        tool->find_faults(options->settings, options);
    if (tool->later)
        rehearse_later_stages(options, path, &as_read);
    json_decref(as_read.settings);
}

bool options_read_config(Options *options, const char *path, Error *error) {
    ConfigFile file;
    if (config_file_read(options, path, &file, error))
        find_all_faults(options, path, &file);
    else
        options_fault(options, error);
    bool is_not_text = file.is_not_text;
    config_file_close(&file);
    if (is_not_text) // as for a caption
        return fail(error, "%s", options->faults[0]);
    return !options->fault_count || fail_usage(error, "%s", options->faults[options->fault_count - 1]);
}

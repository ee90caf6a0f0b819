// --config: sets the options from a file, and collects all its faults.
#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "cli/options_internal.h"
#include "cli/toolchain.h"

#include <string.h>

static bool take_scalar(Options *options, const char *name, const json_t *value, Error *error) {
    if (json_is_object(value) || json_is_array(value) || json_is_null(value))
        return fail_usage(error, "--%s takes one plain value; see %s --help", name, options->tool->name);
    AUTO_FREE char *text = json_to_bare_text(value);
    bool took_next, ok = options_take_flag(options, name, text, NULL, ORIGIN_CONFIG, &took_next, error);
    return ok;
}

static bool take_setting(Options *options, const char *name, const json_t *value, Error *error) {
    const Binding *binding = options_find(options, name);
    if (json_is_null(value))
        return true;
    if (!binding)
        return options->ignores_unknown || options_check_other(options, name, ORIGIN_CONFIG, error);
    if (!json_is_array(value) || !option_is_list(binding->option))
        return take_scalar(options, name, json_array_size(value) == 1 ? json_array_get(value, 0) : value,
                           error);
    bool ok = options_assign(options, binding->option->name, NULL, ORIGIN_CONFIG, error);
    for (size_t i = 0; ok && i < json_array_size(value); i++)
        ok = take_scalar(options, name, json_array_get(value, i), error);
    return ok;
}

static void take_settings(Options *options, const ConfigFile *file, json_t *settings) {
    const char *name;
    const json_t *value;
    json_object_foreach(settings, name, value) {
        const Binding *binding = options_find(options, name);
        if (settings == file->defaults)
            options->bindings[binding - options->bindings].is_implied = true;
        const char *spelling = json_get_string(file->spellings, name);
        Error error;
        if (take_setting(options, spelling ? spelling : name, value, &error))
            continue;
        const char *original = json_get_string(file->original_names, name);
        int line = (int)json_get_int(file->lines, original ? original : name);
        if (original)
            error_prefix(&error, "%s", original);
        if (line)
            error_prefix(&error, "%s, line %d", file->path, line);
        else
            error_prefix(&error, "%s", file->path);
        options_fault(options, &error);
    }
}

static void warn_of_lost_settings(Options *options, const ConfigFile *file) {
    const char *key;
    json_t *value;
    if (json_object_size(file->settings) == 0)
        options_remark(options, REMARK_WARNING, string_format("%s holds no settings", file->path));
    json_object_foreach(file->repeated, key, value) {
        // Another tool's option may be a list, to which each value adds.
        if (!is_comment_key(key) &&
            (options_find(options, key) || options_use_of(options, key) == USE_UNKNOWN))
            options_remark(
                options, REMARK_WARNING,
                string_format("%s: %.80s is given twice, and only its last or innermost value counts",
                              file->path, key));
    }
}

// By value, since translation edits the file, and each tool gets its own.
static void take_file(Options *options, ConfigFile file) {
    const char *path = file.path;
    // A pipe has no folder of its own.
    options->config_directory = path_is_file(path) && strchr(path, '/') && strncmp(path, "/dev/", 5) != 0
                                    ? path_directory(path)
                                    : string_copy("");
    warn_of_lost_settings(options, &file);
    file.settings = json_copy(file.settings);
    file.defaults = json_object();
    file.original_names = json_object();
    Error error;
    if (options->tool->toolchain->foreign->translate(options, path, &file, &error)) {
        take_settings(options, &file, file.settings);
        take_settings(options, &file, file.defaults);
    } else {
        error_prefix(&error, "%s", path);
        options_fault(options, &error);
    }
    json_decref(file.settings);
    json_decref(file.defaults);
    json_decref(file.original_names);
}

// What was typed for this tool, such as the model, is taken to be typed for the later ones too.
static void copy_typed(const Options *from, Options *to) {
    for (const Binding *typed = from->bindings; typed < from->bindings + from->count; typed++) {
        const Binding *binding = options_find(to, typed->option->name);
        if (typed->origin != ORIGIN_COMMAND_LINE || !binding)
            continue;
        json_auto_t *value = binding_to_json(typed);
        options_assign_json(to, binding->option, value, ORIGIN_COMMAND_LINE, &(Error){0});
    }
}

// Adds the faults that `stage` would find to those of `options`.
static void check_stage(Options *options, const Tool *stage, const ConfigFile *file) {
    AUTO_FREE void *settings = NEW(char, (int64_t)stage->settings_bytes);
    Options *later;
    Error error;
    if (options_new(stage, settings, &later, &error)) {
        later->ignores_unknown = true;
        copy_typed(options, later);
        take_file(later, *file);
        stage->find_faults(settings, later);
    }
    for (int64_t i = 0; i < later->fault_count; i++) {
        error_set(&error, STATUS_USAGE, "%s", later->faults[i]);
        options_fault(options, &error);
    }
    options_free(later);
}

static void take_and_check(Options *options, const ConfigFile *file) {
    const Tool *tool = options->tool;
    take_file(options, *file);
    bool is_refused = options->fault_count > 0;
    if (is_refused && tool->find_faults)
        tool->find_faults(options->settings, options);
    for (int i = 0; tool->checks_later_stages && tool->toolchain->later_stages[i]; i++)
        check_stage(options, tool->toolchain->later_stages[i], file);
    if (is_refused)
        return;
    for (int64_t i = 0; i < options->fault_count; i++)
        options_remark(options, REMARK_WARNING,
                       string_format("a later tool will refuse this: %s", options->faults[i]));
    options->fault_count = 0;
}

bool options_read_config(Options *options, const char *path, Error *error) {
    ConfigFile file;
    if (config_file_read(options, path, &file, error))
        take_and_check(options, &file);
    else
        options_fault(options, error);
    bool is_not_text = file.is_not_text;
    config_file_close(&file);
    if (is_not_text) // not a usage error, as for any other text file
        return fail(error, "%s", options->faults[0]);
    return !options->fault_count || fail_usage(error, "%s", options->faults[options->fault_count - 1]);
}

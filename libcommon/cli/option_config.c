// --config: reads a file in any syntax, sets the options from it, and collects all its faults.
#include "base/encoding.h"
#include "base/files.h"
#include "base/json.h"
#include "cli/options_internal.h"

// Sections only group settings, and what is inside one wins. A table that is a foreign option's value is no
// section. NOLINTNEXTLINE(misc-no-recursion): a document's nesting is bounded
static bool take_table(const ForeignOptions *foreign, ConfigFile *file, json_t *table, int *tables,
                       Error *error) {
    if ((*tables)++ > MAX_CONFIG_NAMES) // the root is no section
        return fail(error, "it has over the limit of %d sections; check that it is the right file",
                    MAX_CONFIG_NAMES);
    const char *name;
    json_t *value;
    for (int objects = 0; objects < 2; objects++) {
        json_object_foreach(table, name, value) {
            if (json_is_object(value) != objects || is_comment_key(name))
                continue;
            if (!(objects && !foreign->has_option(file->settings, name + strspn(name, "-"))
                      ? take_table(foreign, file, value, tables, error)
                      : config_file_set(file, name, json_incref(value), false, error)))
                return false;
        }
    }
    return true;
}

// For a pipe, or a name without the ending that JSON, TOML or YAML defines. The first setting tells.
static DocumentFormat format_by_content(const char *text) {
    text += strspn(text, " \t\n");
    if (*text == '{' || (*text == '[' && text[1 + strspn(text + 1, " \t\n")] == '{'))
        return DOCUMENT_JSON;
    if (is_saved_command(text))
        return DOCUMENT_NONE;
    while (*text == '#' || *text == '[' || !strncmp(text, "---\n", 4)) {
        text += strcspn(text, "\n");
        text += strspn(text, " \t\n");
    }
    char separator = setting_separator(text);
    return separator == '=' ? DOCUMENT_TOML : separator == ':' ? DOCUMENT_YAML : DOCUMENT_NONE;
}

static bool read_settings(Options *options, char *text, ConfigFile *file, Error *error) {
    DocumentFormat format = document_format(file->path);
    if (format == DOCUMENT_NONE)
        format = format_by_content(text);
    if (format == DOCUMENT_NONE)
        return config_read_arguments(options, text, file, error) ||
               fail(error, "%s, %s", file->path, error->message);
    json_auto_t *root = NULL;
    return document_parse(file->path, format, text, &root, file->repeated, error) &&
           ((options->foreign->is_nested(root)
                 ? options->foreign->take_nested(file, root, error)
                 : take_table(options->foreign, file, root, &(int){0}, error)) ||
            fail_within(error, "%s", file->path)) &&
           options->foreign->check_document(file, format, root, error);
}

// `name` is as the file spells it. A list of one item will do for an option that takes one value.
static bool take_setting(Options *options, const char *name, const json_t *value, Error *error) {
    const Binding *binding = options_find(options, name);
    if (json_is_null(value))
        return true;
    if (!binding)
        return options->ignores_unknown || options_check_other(options, name, ORIGIN_CONFIG, error);
    const Option *option = binding->option;
    bool has_items = json_is_array(value) && (option_is_list(option) || json_array_size(value) == 1);
    bool ok = !option_is_list(option) || !has_items ||
              options_assign(options, option->name, NULL, ORIGIN_CONFIG, error);
    for (size_t i = 0; ok && i < (has_items ? json_array_size(value) : 1); i++) {
        const json_t *item = has_items ? json_array_get(value, i) : value;
        if (json_is_object(item) || json_is_array(item) || json_is_null(item))
            return fail_usage(error, "--%s takes one plain value; give a number or a text", name);
        AUTO_FREE char *text = json_to_bare_text(item);
        ok = options_assign(options, option->name, text, ORIGIN_CONFIG, error);
    }
    return ok;
}

static void take_settings(Options *options, const ConfigFile *file, json_t *settings) {
    const char *name;
    const json_t *value;
    json_object_foreach(settings, name, value) {
        if (settings == file->defaults)
            options_find(options, name)->is_implied = true;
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
        options_warn(options, "%s holds no settings", file->path);
    json_object_foreach(file->repeated, key, value) {
        // Another tool's option may be a list, to which each value adds.
        if (!is_comment_key(key) &&
            (options_find(options, key) || options_use_of(options, key) == USE_UNKNOWN))
            options_warn(options, "%s: %.80s is given twice, and only its last or innermost value counts",
                         file->path, key);
    }
}

// By value, since translation edits the file, and each tool gets its own.
static void take_file(Options *options, ConfigFile file) {
    const char *path = file.path;
    // A pipe has no folder of its own.
    options->config_directory = path_is_file(path) && strchr(path, '/') && strncmp(path, "/dev/", 5) != 0
                                    ? options_keep(options, path_directory(path))
                                    : "";
    warn_of_lost_settings(options, &file);
    file.settings = json_copy(file.settings);
    file.defaults = json_object();
    file.original_names = json_object();
    options->foreign->translate(options, &file);
    take_settings(options, &file, file.settings);
    take_settings(options, &file, file.defaults);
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

Options *options_of_config_alone(const Options *options, const Tool *tool) {
    char *settings = NEW(char, (int64_t)tool->settings_bytes);
    Options *alone;
    bool ok = options_new(tool, settings, &alone, &(Error){0});
    options_keep(alone, settings);
    alone->ignores_unknown = alone->is_config_alone = true;
    if (ok)
        take_file(alone, options->config_file);
    return alone;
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
        options_warn(options, "a later tool will refuse this: %s", options->faults[i]);
    options->fault_count = 0;
}

bool options_read_config(Options *options, const char *path, Error *error) {
    AUTO_FREE char *bytes = NULL, *text = NULL;
    int64_t size;
    if (!file_read(path, MAX_DOCUMENT_BYTES, &bytes, &size, error))
        return fail_usage(error, "--config: %s", error->message);
    if (!text_decode_document(bytes, size, &text, error)) // not a usage error, as for any other text file
        return fail_within(error, "--config: %s", path);
    free(bytes); // before parsing takes its memory
    bytes = NULL;
    ConfigFile *file = &options->config_file;
    *file = (ConfigFile){path,
                         json_object(),
                         json_object(),
                         json_object(),
                         json_object(),
                         json_object(),
                         .repeated = json_object()};
    if (read_settings(options, text, file, error))
        take_and_check(options, file);
    else
        options_fault(options, error);
    return !options->fault_count || fail_usage(error, "%s", options->faults[options->fault_count - 1]);
}

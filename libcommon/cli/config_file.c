#include "cli/config_file.h"

#include "base/document.h"
#include "base/encoding.h"
#include "base/files.h"
#include "base/memory.h"
#include "cli/options_internal.h"
#include "peers/peer.h"

#include <ctype.h>
#include <string.h>

bool config_file_set(ConfigFile *file, const char *name, json_t *value, bool extends, Error *error) {
    name += strncmp(name, "--", 2) ? 0 : 2;
    char *key = option_key(name);
    json_object_set_new_nocheck(file->spellings, key, json_string_nocheck(name));
    json_t *earlier = json_object_get(file->settings, key);
    if (!extends && earlier && !json_is_null(earlier) && !json_equal(earlier, value))
        json_object_set_new_nocheck(file->repeated, key, json_true());
    if (extends && json_is_array(earlier))
        json_array_append_new(earlier, value);
    else
        json_object_set_new_nocheck(file->settings, key, extends ? json_pack("[o]", value) : value);
    free(key);
    return json_object_size(file->settings) <= MAX_CONFIG_NAMES ||
           fail(error, "it names over the limit of %d options; check that it is the right file",
                MAX_CONFIG_NAMES);
}

void config_file_warn(ConfigFile *file, const char *format, ...) {
    enum { MAX_WARNINGS = 100 };
    va_list arguments;
    va_start(arguments, format);
    char *text = string_vformat(format, arguments);
    va_end(arguments);
    if (json_array_size(file->warnings) < MAX_WARNINGS)
        json_array_append_new(file->warnings, json_string_nocheck(text));
    free(text);
}

// SimpleTuner has no sections, and many options that take a table. In other files, a name that merely
// matches a wildcard is a section, like kohya's [huggingface_arguments].
static bool is_option_table(const ConfigFile *file, const char *name) {
    name += strspn(name, "-");
    return peer_lists_name(name) || (peer_recognise(file->settings, NULL) == PEER_SIMPLETUNER &&
                                     peer_rule(PEER_SIMPLETUNER, name, false).kind != RULE_NONE);
}

// Sections only group settings, as in kohya's TOML and x-flux's data_config. What is inside one wins.
// NOLINTNEXTLINE(misc-no-recursion): a document's nesting is bounded
static bool take_table(ConfigFile *file, json_t *table, int *tables, Error *error) {
    if ((*tables)++ > MAX_CONFIG_NAMES) // the root is no section
        return fail(error, "it has over the limit of %d sections; check that it is the right file",
                    MAX_CONFIG_NAMES);
    const char *name;
    json_t *value;
    for (int objects = 0; objects < 2; objects++) {
        json_object_foreach(table, name, value) {
            if (json_is_object(value) != objects || is_comment_key(name))
                continue;
            if (!(objects && !is_option_table(file, name)
                      ? take_table(file, value, tables, error)
                      : config_file_set(file, name, json_incref(value), false, error)))
                return false;
        }
    }
    return true;
}

// YAML reads DreamBooth's [V] as a list, and a wildcard's {a|b} as a table.
static bool check_bare_brackets(const char *path, const json_t *root, const ConfigFile *file, Error *error) {
    static const char *const keys[] = {"trigger_word", "instance_prompt", "class_prompt", "caption_prefix",
                                       "caption_suffix"};
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (json_is_array(json_object_get(file->settings, keys[i])) ||
            json_is_object(json_object_get(root, keys[i])))
            return fail(error, "%s: %s takes one text; put it in quotes if it starts with [ or {", path,
                        keys[i]);
    return true;
}

static bool take_document(const char *path, DocumentFormat format, const char *text, ConfigFile *file,
                          Error *error) {
    json_t *root;
    if (!document_parse_quietly(path, format, text, &root, file->repeated, error))
        return false;
    bool ok = json_is_object(root) && !json_object_get(root, "datasets")
                  ? take_table(file, root, &(int){0}, error) || fail_within(error, "%s", path)
                  : fail(error,
                         "%s holds a list of datasets or values, not options; give a dataset description to "
                         "dit-bucket without --config",
                         path);
    ok = ok && (format != DOCUMENT_YAML || check_bare_brackets(path, root, file, error));
    json_decref(root);
    return ok;
}

char setting_separator(const char *line) {
    const char *end = line;
    while (isalnum((unsigned char)*end) || *end == '_' || (*end == '-' && end > line))
        end++;
    if (*line == '"' || *line == '\'') {
        const char *close = line + 1 + strcspn(line + 1, "\"'\n");
        end = *close == *line ? close + 1 : line;
    }
    end += strspn(end, " \t");
    return (char)(end > line && (*end == '=' || (*end == ':' && strchr(" \n", end[1]))) ? *end : 0);
}

// For a pipe, or a name without the ending that JSON, TOML or YAML defines. The first setting tells.
static DocumentFormat guess_format(const char *text) {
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

bool config_file_read(const Options *options, const char *path, ConfigFile *file, Error *error) {
    *file = (ConfigFile){.settings = json_object(),
                         .spellings = json_object(),
                         .lines = json_object(),
                         .launcher = json_object(),
                         .repeated = json_object(),
                         .warnings = json_array(),
                         .faults = json_array()};
    char *bytes, *text;
    int64_t size;
    bool is_read = file_read(path, MAX_DOCUMENT_BYTES, &bytes, &size, error);
    file->is_not_text = is_read && !text_decode_document(bytes, size, &text, error);
    free(bytes);
    if (!is_read)
        return fail_within(error, "--config");
    if (file->is_not_text)
        return fail_within(error, "--config: %s", path);
    DocumentFormat format = document_format(path);
    if (format == DOCUMENT_NONE)
        format = guess_format(text);
    bool ok = format != DOCUMENT_NONE ? take_document(path, format, text, file, error)
                                      : config_read_arguments(options, path, text, file, error);
    if (!ok && format == DOCUMENT_NONE) {
        Error inner = *error;
        error_set(error, inner.status, "%s, %s", path, inner.message);
    }
    free(text);
    return ok;
}

void config_file_close(ConfigFile *file) {
    json_decref(file->settings);
    json_decref(file->spellings);
    json_decref(file->lines);
    json_decref(file->launcher);
    json_decref(file->repeated);
    json_decref(file->warnings);
    json_decref(file->faults);
    free(file->script);
    *file = (ConfigFile){0};
}

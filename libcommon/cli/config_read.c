// Tells a config file's syntax, and flattens one that is JSON, TOML or YAML.
#include "base/encoding.h"
#include "base/files.h"
#include "cli/options_internal.h"
#include "cli/toolchain.h"

#include <string.h>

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

static bool take_document(const ForeignOptions *foreign, const char *path, DocumentFormat format,
                          const char *text, ConfigFile *file, Error *error) {
    json_t *root;
    if (!document_parse_quietly(path, format, text, &root, file->repeated, error))
        return false;
    bool ok = (take_table(foreign, file, root, &(int){0}, error) || fail_within(error, "%s", path)) &&
              foreign->check_document(path, format, root, file->settings, error);
    json_decref(root);
    return ok;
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

bool config_file_read(Options *options, const char *path, ConfigFile *file, Error *error) {
    *file = (ConfigFile){.path = path,
                         .settings = json_object(),
                         .spellings = json_object(),
                         .lines = json_object(),
                         .launcher = json_object(),
                         .repeated = json_object()};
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
        format = format_by_content(text);
    bool ok = format != DOCUMENT_NONE
                  ? take_document(options->tool->toolchain->foreign, path, format, text, file, error)
                  : config_read_arguments(options, text, file, error);
    if (!ok && format == DOCUMENT_NONE) {
        Error inner = *error;
        error_set(error, inner.status, "%s, %s", path, inner.message);
    }
    free(text);
    return ok;
}

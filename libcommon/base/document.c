#include "base/document.h"

#include "base/document_syntax.h"
#include "base/encoding.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/names.h"
#include "base/words.h"

DocumentFormat document_format(const char *path) {
    AUTO_FREE char *name = string_prefix(path, strlen(path) - (path_has_suffix(path, ".txt") ? 4 : 0));
    if (path_has_suffix(name, ".json"))
        return DOCUMENT_JSON;
    if (path_has_suffix(name, ".toml"))
        return DOCUMENT_TOML;
    return path_has_extension(name, "yaml|yml") ? DOCUMENT_YAML : DOCUMENT_NONE;
}

bool document_read_text(const char *path, char **text, Error *error) {
    AUTO_FREE char *bytes = NULL;
    int64_t size;
    *text = NULL;
    return file_read(path, MAX_DOCUMENT_BYTES, &bytes, &size, error) &&
           (text_decode_document(bytes, size, text, error) || fail_within(error, "%s", path));
}

static bool has_bad_escape(const char *line) {
    for (const char *at = strchr(line, '"'); at && (at = strchr(at, '\\')) && at[1]; at += 2)
        if (at[1] == 'u' ? strspn(at + 2, "0123456789abcdefABCDEF") < 4 : !strchr("\"\\/bfnrt", at[1]))
            return true;
    return false;
}

// Advice for common mistakes, judged from the faulty line. `unexpected` is as from json_to_document, or 0.
static const char *remedy_for(DocumentFormat format, const char *text, const char *line, char unexpected) {
    const char *start = line + strspn(line, " \t");
    if (!strncmp(start, "```", 3))
        return "remove the lines of backticks around it";
    if (has_bad_escape(line))
        return "a backslash inside double quotes starts an escape, so write paths with /";
    if (strstr(line, "\u201c") || strstr(line, "\u201d") || strstr(line, "= \u2018"))
        return "replace its curly quotes with straight ones";
    if (strstr(line, "\u00a0") || (format == DOCUMENT_YAML && strstr(text, ":\u00a0")))
        return "replace its non-breaking spaces with plain ones";
    if (format == DOCUMENT_YAML && memchr(line, '\t', (size_t)(start - line)))
        return "indent with spaces, not tabs";
    if (format != DOCUMENT_YAML && (strstr(line, "True") || strstr(line, "False")))
        return "write true and false in small letters";
    if (unexpected == '/' || unexpected == '#')
        return "JSON has no comments, so remove this one";
    if (unexpected == '\'')
        return "JSON takes double quotes only";
    if (unexpected == ',')
        return "remove the comma after the last item";
    return text[strspn(text, " \t\n")] ? "correct it" : "it is empty, so save it again";
}

bool document_parse(const char *path, DocumentFormat format, const char *text, json_t **root,
                    json_t *repeated, Error *error) {
    const char *name = format == DOCUMENT_TOML ? "TOML" : format == DOCUMENT_YAML ? "YAML" : "JSON";
    bool is_json = format == DOCUMENT_NONE || format == DOCUMENT_JSON;
    json_error_t fault = {0};
    char unexpected = 0;
    *root = NULL;
    if (is_json)
        *root = json_to_document(text, repeated, &fault, &unexpected);
    else if (strlen(text) > MIB)
        return fail(error, "%s is larger than the 1 MiB that %s may take; check that it is the right file",
                    path, name);
    else
        *root = format == DOCUMENT_TOML ? toml_to_json(text, &fault) : yaml_to_json(text, repeated, &fault);
    if (json_is_object(*root) || json_is_array(*root))
        return true;
    if (*root) {
        json_decref(*root);
        *root = NULL;
        return fail(error, "%s holds no settings; write each as 'name: value', with a space after the colon",
                    path);
    }
    if (fault.line < 1)
        return fail(error, "%s cannot be read as %s: %s; check that it is the right file", path, name,
                    fault.text);
    const char *start = text;
    for (int number = 1; number < fault.line; number++)
        start = strchr(start, '\n') ? strchr(start, '\n') + 1 : "";
    AUTO_FREE char *line = string_prefix(start, strcspn(start, "\n"));
    // Jansson's message may end with a quoted string from the file, which may be a password.
    const char *quoted = is_json ? strstr(fault.text, "'\"") : NULL;
    return fail(error, "%s is not valid %s (line %d: %.*s%s); %s", path, name, fault.line,
                quoted ? (int)(quoted - fault.text) : (int)sizeof fault.text, fault.text,
                quoted ? "a key or value" : "", remedy_for(format, text, line, unexpected));
}

bool is_comment_key(const char *name) {
    return (name[0] && strchr("_#/$", name[0])) || !strcmp(name, "comment");
}

bool document_load(const char *path, json_t **root, Error *error) {
    AUTO_FREE char *text = NULL;
    json_auto_t *repeated = json_object();
    *root = NULL;
    if (!document_read_text(path, &text, error) ||
        !document_parse(path, document_format(path), text, root, repeated, error))
        return false;
    const char *key;
    const json_t *value;
    json_object_foreach(repeated, key, value) {
        if (!is_comment_key(key))
            log_warning("%s: %.80s is given twice, and only its last value counts", path, key);
    }
    return true;
}

bool value_is_on(const json_t *value) {
    if (!json_is_string(value))
        return json_is_true(value) || json_number_value(value) != 0 || json_array_size(value) > 0 ||
               json_object_size(value) > 0;
    AUTO_FREE char *word = as_keyword(json_string_value(value));
    double number;
    return text_to_real(word, &number) ? number != 0
                                       : word[0] && name_position(word, "false|no|off|none") < 0;
}

bool value_is_switch(const json_t *value) {
    if (!value_is_on(value) || !json_is_string(value))
        return !value_is_on(value) || json_is_true(value) || json_is_number(value);
    AUTO_FREE char *word = as_keyword(json_string_value(value));
    return name_position(word, "true|yes|on") >= 0 || text_to_real(word, &(double){0});
}

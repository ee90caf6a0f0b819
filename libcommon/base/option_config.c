// --config files: JSON, or one argument a line.
#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/options_internal.h"

#include <ctype.h>
#include <string.h>

static const char SPACES[] = " \t\r\n";
static const char REMEDY[] = "use JSON, or one argument a line";

static bool take_json_scalar(Options *options, const char *name, const json_t *value, Error *error) {
    if (json_is_object(value) || json_is_array(value) || json_is_null(value))
        return fail_usage(error, "--%s takes one plain value; see %s --help", name, options->tool->name);
    char *text = json_is_string(value) ? string_copy(json_string_value(value)) : json_to_text(value, false);
    bool took_next;
    bool ok = options_take_flag(options, name, text, NULL, ORIGIN_CONFIG, &took_next, error);
    free(text);
    return ok;
}

static bool take_json_member(Options *options, const char *name, const json_t *value, Error *error) {
    const Binding *binding = options_find(options, name);
    bool takes_value;
    if (json_is_null(value))
        return true;
    if (!binding)
        return options_pass_over(options, name, ORIGIN_CONFIG, &takes_value, error);
    if (!json_is_array(value) || !option_is_list(binding->option))
        return take_json_scalar(options, name, json_array_size(value) == 1 ? json_array_get(value, 0) : value,
                                error);
    bool ok = options_assign(options, binding->option->name, NULL, ORIGIN_CONFIG, error);
    for (size_t i = 0; ok && i < json_array_size(value); i++)
        ok = take_json_scalar(options, name, json_array_get(value, i), error);
    return ok;
}

static bool take_json(Options *options, const char *path, const char *text, Error *error) {
    JsonFile file;
    bool ok = json_file_parse(path, text, (int64_t)strlen(text), &file, error);
    const char *key;
    json_t *value;
    json_object_foreach(file.root, key, value) {
        if (ok && !take_json_member(options, strncmp(key, "--", 2) ? key : key + 2, value, error))
            ok = fail_within(error, "%s", path);
    }
    json_file_close(&file);
    return ok;
}

static char *trim(char *text) {
    text += strspn(text, SPACES);
    size_t length = strlen(text);
    while (length > 0 && strchr(SPACES, text[length - 1]))
        text[--length] = '\0';
    return text;
}

// Lines are often pasted from a shell script, so one pair of quotes around a whole value is dropped.
static char *unquote(char *text) {
    char *last = text[0] == '"' || text[0] == '\'' ? strchr(text + 1, text[0]) : NULL;
    if (!last || last[1])
        return text;
    *last = '\0';
    return text + 1;
}

// Whether a line reads as "key = value" or "key: value". Taken for a source, the setting would be lost.
static bool is_setting(const char *line) {
    const char *end = line;
    while (isalnum((unsigned char)*end) || *end == '_' || *end == '-')
        end++;
    end += strspn(end, SPACES);
    return end > line && (*end == '=' || (*end == ':' && (!end[1] || end[1] == ' ')));
}

static bool take_line(Options *options, char *line, char *next, bool *took_next, Error *error) {
    if (strncmp(line, "--", 2) != 0) {
        if (is_setting(line) || (line[0] == '-' && line[1]))
            return fail_usage(error, "'%.80s' is not an argument; write --name=value, or use JSON", line);
        return options_assign(options, "sources", unquote(line), ORIGIN_CONFIG, error);
    }
    const char *gap = line + strcspn(line, "= \t");
    if (*gap != '=' && gap[strspn(gap, SPACES)] == '=')
        return fail_usage(error, "'%.80s' has a space before its =; write --name=value", line);
    char *value = line + 2, *name = strsep(&value, "= \t");
    char *next_copy = next ? string_copy(next) : NULL;
    bool ok = options_take_flag(options, name, value ? unquote(trim(value)) : NULL,
                                next_copy ? unquote(next_copy) : NULL, ORIGIN_CONFIG, took_next, error);
    free(next_copy);
    return ok;
}

static bool take_lines(Options *options, const char *path, char *text, Error *error) {
    typedef struct {
        char *text;
        int number;
    } Line;
    Line *lines = NULL;
    int64_t count = 0;
    for (int number = 1; text; number++) {
        char *line = trim(strsep(&text, "\n"));
        if (line[0] && line[0] != '#')
            APPEND(lines, count, (Line){line, number});
    }
    bool ok = true;
    for (int64_t i = 0; ok && i < count; i++) {
        bool took_next = false;
        if (!take_line(options, lines[i].text, i + 1 < count ? lines[i + 1].text : NULL, &took_next, error))
            ok = fail_within(error, "%s, line %d", path, lines[i].number);
        i += took_next;
    }
    free(lines);
    return ok;
}

static bool take_file(Options *options, const char *path, char **text, Error *error) {
    if (path_has_suffix(path, ".toml"))
        return fail(error, "%s is TOML, which this version does not read; %s", path, REMEDY);
    if (path_has_suffix(path, ".yaml") || path_has_suffix(path, ".yml"))
        return fail(error, "%s is YAML, which this version does not read; %s", path, REMEDY);
    int64_t bytes;
    if (!file_read(path, 16 * MIB, text, &bytes, error))
        return fail_within(error, "--config");
    if ((int64_t)strlen(*text) != bytes)
        return fail(error, "%s is not UTF-8 text; save it as UTF-8", path);
    // A pipe has no folder of its own.
    options->config_directory = path_is_file(path) && strchr(path, '/') && strncmp(path, "/dev/", 5) != 0
                                    ? path_directory(path)
                                    : string_copy("");
    char *start = *text + (text_after_bom(*text) - *text);
    if (path_has_suffix(path, ".json") || start[strspn(start, SPACES)] == '{')
        return take_json(options, path, start, error);
    return take_lines(options, path, start, error);
}

bool options_read_config(Options *options, const char *path, Error *error) {
    char *text = NULL;
    bool ok = take_file(options, path, &text, error);
    free(text);
    if (!ok)
        error->status = STATUS_USAGE;
    return ok;
}

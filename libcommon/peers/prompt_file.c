#include "peers/prompt_file.h"

#include "base/document.h"
#include "base/encoding.h"
#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/names.h"
#include "base/words.h"
#include "peers/ai_toolkit_prompts.h"

#include <ctype.h>
#include <errno.h>

typedef enum { FIELD_TEXT, FIELD_INTEGER, FIELD_REAL } FieldKind;

typedef struct {
    const char *flag, *key; // on a line; in JSON or TOML
    FieldKind kind;
    double min, max;
} Field;

static const Field fields[] = {{"w", PROMPT_WIDTH, FIELD_INTEGER, 16, MAX_PICTURE_SIDE_PX},
                               {"h", PROMPT_HEIGHT, FIELD_INTEGER, 16, MAX_PICTURE_SIDE_PX},
                               {"d", PROMPT_SEED, FIELD_INTEGER, -0x1p63, 0x1p63},
                               {"s", PROMPT_STEPS, FIELD_INTEGER, 1, MAX_SAMPLING_STEPS},
                               {"l", PROMPT_CFG_SCALE, FIELD_REAL, 0, MAX_GUIDANCE},
                               {"g", PROMPT_GUIDANCE, FIELD_REAL, 0, MAX_GUIDANCE},
                               {"n", PROMPT_NEGATIVE, .kind = FIELD_TEXT}};

// kohya and musubi-tuner read these flags for other models, for videos, or for control images.
#define UNUSED_FLAGS "ss|cn|ctr|rcfg|fs|f|i|ei|ci|of"

typedef struct {
    const char *path;
    json_t *entries, *warnings;
    char where[32]; // "line 3" or "entry 3"
} Reader;

static const Field *find_field(const char *name, bool is_flag) {
    if (!is_flag && !strcmp(name, "cfg_scale")) // musubi-tuner's key
        name = PROMPT_CFG_SCALE;
    for (const Field *field = fields; field < fields + COUNT_OF(fields); field++)
        if (!strcasecmp(name, is_flag ? field->flag : field->key))
            return field;
    return NULL;
}

static void warn(const Reader *r, const char *name, const char *what) {
    AUTO_FREE char *text = string_format("%s, %s: %.40s %s", r->path, r->where, name, what);
    json_array_append_new(r->warnings, json_text(text));
}

// NULL if the text is no number of the field's kind and range.
static json_t *parse_number(const Field *field, const char *text) {
    char *end;
    errno = 0;
    long long whole = strtoll(text, &end, 10);
    bool is_whole = end > text && !errno && !end[*end == '.' ? 1 + strspn(end + 1, "0") : 0];
    double real;
    if (!text_to_real(text, &real) || real < field->min || real > field->max)
        return NULL;
    return field->kind == FIELD_REAL ? json_real(real) : is_whole ? json_integer(whole) : NULL;
}

// `field` may be NULL, and `name` is as the file has it.
static bool set_field(const Reader *r, json_t *entry, const Field *field, const char *name, const char *text,
                      Error *error) {
    if (!field) {
        warn(r, name, "has no effect; a prompt takes --w, --h, --d, --s, --l, --g and --n");
        return true;
    }
    json_t *value = field->kind == FIELD_TEXT ? json_text(text) : parse_number(field, text);
    if (value)
        return json_object_set_new(entry, field->key, value) == 0;
    if (field->min < 0)
        return fail(error, "%s takes a whole number, not '%.40s'; correct it", name, text);
    return fail(error, "%s takes a %snumber from %g to %g, not '%.40s'; correct it", name,
                field->kind == FIELD_INTEGER ? "whole " : "", field->min, field->max, text);
}

static size_t letters_at(const char *text) {
    size_t count = 0;
    while (isalpha((unsigned char)text[count]))
        count++;
    return count;
}

// Two hyphens and a letter, at the start of a word; or the end of the line.
static const char *next_flag(const char *line, const char *from) {
    for (const char *at = from; (at = strstr(at, "--")); at++) {
        bool follows_no_break_space = at - line > 1 && !strncmp(at - 2, "\u00a0", 2);
        if (letters_at(at + 2) && (at == line || isblank((unsigned char)at[-1]) || follows_no_break_space))
            return at;
    }
    return from + strlen(from);
}

static char *trimmed(const char *start, const char *end) {
    char *text = string_prefix(start, end - start);
    text_trim(text);
    return text;
}

// The prompt ends at the first flag that kohya has.
static bool read_line(const Reader *r, const char *line, json_t *entry, Error *error) {
    const char *flag = next_flag(line, line), *prompt_end = NULL;
    bool ok = true;
    while (ok && *flag) {
        const char *value = flag + 2 + letters_at(flag + 2), *end = next_flag(line, value);
        AUTO_FREE char *name = trimmed(flag, value), *text = trimmed(value + (*value == '='), end);
        const Field *field = find_field(name + 2, true);
        if (!prompt_end && (field || name_is_listed(name + 2, UNUSED_FLAGS)))
            prompt_end = flag;
        if (prompt_end)
            ok = set_field(r, entry, field, name, text, error);
        else
            warn(r, name, "is no setting, and stays part of the prompt");
        flag = end;
    }
    AUTO_FREE char *prompt = trimmed(line, prompt_end ? prompt_end : flag);
    json_object_set_new(entry, PROMPT_TEXT, json_text(prompt));
    return ok;
}

static bool read_table(const Reader *r, json_t *table, json_t *entry, Error *error) {
    const char *key;
    json_t *value;
    bool ok = true;
    json_object_foreach(table, key, value) {
        if (!ok || json_is_null(value) || !strcmp(key, "subset"))
            continue;
        AUTO_FREE char *text = json_to_bare_text(value);
        if (!strcmp(key, PROMPT_TEXT))
            json_object_set(entry, key, value);
        else
            ok = set_field(r, entry, find_field(key, false), key, text, error);
    }
    return ok;
}

static bool add_entry(const Reader *r, json_t *item, json_t *common, Error *error) {
    if (json_array_size(r->entries) >= MAX_PROMPTS)
        return fail(error, "%s has over the limit of %d prompts; check that it is the right file", r->path,
                    MAX_PROMPTS);
    json_t *entry = json_object();
    json_array_append_new(r->entries, entry);
    bool ok = read_table(r, common, entry, error) &&
              (json_is_string(item) ? read_line(r, json_string_value(item), entry, error)
                                    : read_table(r, item, entry, error)) &&
              (json_is_string(json_object_get(entry, PROMPT_TEXT)) ||
               fail(error, "it has no prompt; give each entry its text"));
    return ok || fail_within(error, "%s, %s", r->path, r->where);
}

static bool read_lines(Reader *r, const char *text, Error *error) {
    AUTO_FREE char *copy = string_copy(text);
    char *rest = copy;
    bool ok = true;
    for (int number = 1; ok && rest; number++) {
        char *line = strsep(&rest, "\n");
        text_trim(line);
        snprintf(r->where, sizeof r->where, "line %d", number);
        json_auto_t *item = json_text(line);
        ok = !line[0] || line[0] == '#' || add_entry(r, item, NULL, error);
    }
    return ok;
}

static bool read_text(Reader *r, Error *error) {
    AUTO_FREE char *bytes = NULL, *text = NULL;
    int64_t size;
    return file_read(r->path, MIB, &bytes, &size, error) &&
           (text_decode(bytes, size, &text, error) || fail_within(error, "%s", r->path)) &&
           read_lines(r, text, error);
}

static bool read_document(Reader *r, Error *error) {
    json_auto_t *root = NULL;
    if (!document_load(r->path, &root, error))
        return false;
    if (json_get_string(root, "sample_prompts"))
        return read_lines(r, json_get_string(root, "sample_prompts"), error);
    json_auto_t *samples = json_object_get(root, "job") ? ai_toolkit_prompts(root, r->warnings) : NULL;
    json_t *common = json_object_get(root, "prompt"), *items = samples  ? samples
                                                               : common ? json_object_get(common, "subset")
                                                                        : root;
    bool ok = json_is_array(items) || fail(error, "%s holds no list of prompts; write one a line", r->path);
    for (size_t i = 0; ok && i < json_array_size(items); i++) {
        snprintf(r->where, sizeof r->where, "entry %zu", i + 1);
        ok = add_entry(r, json_array_get(items, i), common, error);
    }
    return ok;
}

bool prompt_file_read(const char *path, json_t *entries, json_t *warnings, Error *error) {
    Reader reader = {path, entries, .warnings = warnings};
    size_t before = json_array_size(entries);
    bool ok =
        document_format(path) == DOCUMENT_NONE ? read_text(&reader, error) : read_document(&reader, error);
    if (ok && json_array_size(entries) == before) {
        AUTO_FREE char *text = string_format("%s holds no prompts", path);
        json_array_append_new(warnings, json_text(text));
    }
    return ok;
}

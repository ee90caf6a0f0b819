#include "dataset/captions/table.h"

#include "base/encoding.h"
#include "base/files.h"
#include "base/json.h"

#include <string.h>

#define JSON_CAPTION_KEYS "caption|captions|text"

// The first pass keeps at most this much, since the table may yet prove faulty.
enum { FIRST_PASS_BYTES = 96 << 20 };

// The row's value in the first of `names` that it has, in either case; or NULL.
static json_t *field_of(const json_t *row, const char *names) {
    const char *key;
    json_t *value;
    for (size_t length; *names; names += length + (names[length] == '|')) {
        length = strcspn(names, "|");
        json_object_foreach((json_t *)row, key, value) {
            if (strlen(key) == length && strncasecmp(key, names, length) == 0)
                return value;
        }
    }
    return NULL;
}

// kohya puts a row's tags after its caption.
static bool add_kohya_row(CaptionTable *table, const char *name, const json_t *row, Error *error) {
    const json_t *caption =
        json_is_object(row) ? field_of(row, table->column ? table->column : JSON_CAPTION_KEYS) : row;
    const char *tags = table->column ? NULL : json_string_value(field_of(row, "tags"));
    if (!tags || !tags[0])
        return table_add_row(table, name, caption, error);
    if (json_string_length(caption) + strlen(tags) > CAPTION_MAX_BYTES)
        return fail(error, LONG_CAPTION);
    const char *text = json_string_length(caption) ? json_string_value(caption) : "";
    json_auto_t *joined = json_sprintf("%s%s%s", text, text[0] ? ", " : "", tags);
    return table_add_row(table, name, joined, error);
}

static bool add_json_row(CaptionTable *table, json_t *row, Error *error) {
    const char *name = json_string_value(field_of(row, TABLE_IMAGE_COLUMNS)), *key;
    if (!name) {
        table->unrelated = table->rows == 0;
        return fail(error, "it names no image; add \"file_name\"");
    }
    if (json_object_get(row, "image_path") && field_of(row, "caption|tags")) {
        json_array_clear(table->unmatched_keys);
        return add_kohya_row(table, name, row, error);
    }
    json_auto_t *keys = json_array();
    json_t *value;
    json_object_foreach(row, key, value) {
        json_array_append_new(keys, json_string(key));
    }
    int64_t position = -1;
    bool ok = table_choose_column(keys, &position, table, error);
    value = ok ? json_object_get(row, json_string_value(json_array_get(keys, (size_t)position))) : NULL;
    table->unrelated = false;
    // A row with no such key merely lacks its caption, provided that some row has one.
    if (ok)
        json_array_clear(table->unmatched_keys);
    else if (table->rows == 0)
        json_array_extend(table->unmatched_keys, keys);
    return (ok || position < 0) && table_add_row(table, name, value, error);
}

static bool parse_jsonl(TableText *text, CaptionTable *table, Error *error) {
    table_text_rewind(text);
    const char *line;
    for (size_t number = 1; table_text_next(text, &line, error); number++) {
        if (!line)
            return true;
        if (!line[strspn(line, " \t")])
            continue;
        json_error_t fault;
        json_auto_t *row = json_parse_bounded(line, (int64_t)strlen(line), 0, JSON_ROOM_SMALL, &fault);
        if (!json_is_object(row))
            return fail(error, "line %zu: it is not one JSON object (%s); write each image on a line", number,
                        row ? "it is a list" : fault.text);
        if (!add_json_row(table, row, error))
            return fail_within(error, "line %zu", number);
    }
    return false;
}

static bool load_json(const char *text, JsonRoomMib room, json_t **root, Error *error) {
    json_error_t fault;
    *root = json_parse_bounded(text, (int64_t)strlen(text), 0, room, &fault);
    return *root || (fault.line > 0 ? fail(error, "line %d: it is not valid JSON (%s); correct it",
                                           fault.line, fault.text)
                                    : fail(error, "%s; use JSONL, with an image on each line", fault.text));
}

// An object keyed by image, or a list of rows.
static bool parse_json(json_t *root, CaptionTable *table, Error *error) {
    json_t *row;
    const char *name;
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(root); i++)
        ok = add_json_row(table, json_array_get(root, i), error) || fail_within(error, "row %zu", i + 1);
    json_object_foreach(root, name, row) {
        ok = ok && (add_kohya_row(table, name, row, error) || fail_within(error, "%.200s", name));
    }
    return ok;
}

bool caption_json_parse(const char *text, const char *column, json_t *captions, Error *error) {
    if (text[strspn(text, " \t\n")] == '\0')
        return true;
    json_auto_t *root = NULL;
    return load_json(text, JSON_ROOM_CAPTION, &root, error) &&
           table_append_captions(captions, field_of(root, column ? column : JSON_CAPTION_KEYS), error);
}

// `root` is that of a JSON table; any other is in `text`.
static bool parse_rows(json_t *root, TableText *text, CaptionTable *table, Error *error) {
    table->rows = 0;
    table->unmatched_keys = json_array();
    bool ok = root            ? parse_json(root, table, error)
              : text->is_json ? parse_jsonl(text, table, error)
                              : table_parse_csv(text, table, error);
    ok = ok && (json_array_size(table->unmatched_keys) == 0 ||
                table_choose_column(table->unmatched_keys, &(int64_t){0}, table, error));
    json_decref(table->unmatched_keys);
    table->unmatched_keys = NULL;
    if (!ok || table->budget_bytes < 0)
        json_object_clear(table->captions);
    return ok;
}

// A table that outgrows the first pass's budget is parsed again, once it is known to be valid.
static bool parse_table(json_t *root, TableText *text, CaptionTable *table, Error *error) {
    table->budget_bytes = root ? 0 : FIRST_PASS_BYTES;
    if (!parse_rows(root, text, table, error))
        return false;
    table->unrelated = table->rows == 0;
    if (table->budget_bytes >= 0)
        return table->rows > 0 || fail(error, "it has no rows; export it again");
    table->budget_bytes = INT64_MAX;
    return parse_rows(root, text, table, error);
}

static bool load_whole(const char *path, CaptionTable *table, Error *error) {
    char *bytes, *text;
    int64_t size;
    if (!file_read(path, WHOLE_TABLE_MAX_BYTES, &bytes, &size, error))
        return false;
    bool ok = text_decode_document(bytes, size, &text, error);
    free(bytes);
    json_auto_t *root = NULL;
    ok = ok && load_json(text, JSON_ROOM_TABLE, &root, error);
    free(text);
    ok = ok && parse_table(root, NULL, table, error);
    return ok || fail_within(error, "%s", path);
}

static bool load_lines(TableText *text, CaptionTable *table, Error *error) {
    const char *first;
    bool ok = table_text_next(text, &first, error);
    if (ok && first && first[0] == '[' && text->is_json)
        return load_whole(text->path, table, error);
    return (ok && parse_table(NULL, text, table, error)) || fail_within(error, "%s", text->path);
}

bool caption_table_has_extension(const char *path) {
    return path_has_extension(path, "csv|tsv|jsonl");
}

bool caption_table_load(const char *path, const char *column, CaptionTable *table, Error *error) {
    *table = (CaptionTable){json_object(), .column = column};
    if (path_has_suffix(path, ".parquet")) {
        table->unrelated = true;
        return fail(error, "%s: Parquet is not read; export it as metadata.jsonl or metadata.csv", path);
    }
    if (path_has_suffix(path, ".json"))
        return load_whole(path, table, error);
    TableText text;
    bool ok = table_text_open(path, path_has_suffix(path, ".jsonl"), &text, error) &&
              load_lines(&text, table, error);
    table_text_close(&text);
    return ok;
}

#include "dataset/captions/table_rows.h"

#include "base/encoding.h"
#include "base/memory.h"
#include "base/names.h"
#include "dataset/files/name_matching.h"

#include <string.h>

// About what Jansson adds to the size of a row, and of a caption.
enum { ROW_BYTES = 256, CAPTION_BYTES = 96 };

bool table_is_caption_column(const CaptionTable *table, const char *name) {
    return table->column ? hash_equal(name_folded_key(table->column), name_folded_key(name))
                         : name_is_listed(name, "text|caption|captions|prompt|description");
}

bool table_choose_column(const json_t *columns, int64_t *position, CaptionTable *table, Error *error) {
    enum { NAMES_SHOWN = 12 };
    AUTO_FREE char *names = string_copy("");
    int found = 0;
    for (size_t i = 0; i < json_array_size(columns); i++) {
        const char *name = json_string_value(json_array_get(columns, i));
        if (i < NAMES_SHOWN)
            string_append(&names, "%s'%.60s'", i ? ", " : "", name);
        if (table_is_caption_column(table, name)) {
            *position = (int64_t)i;
            found++;
        }
    }
    table->unrelated = found == 0 && !table->column;
    return found == 1 ||
           fail(error, "of its columns (%s), %s named %s; give one with --caption-column", names,
                found ? "several are" : "none is", table->column ? table->column : "like text or caption");
}

static bool append_caption(json_t *captions, const json_t *value, Error *error) {
    if (!value || json_is_null(value))
        return true;
    if (!json_is_string(value))
        return fail(error, "its caption is not text; put it in quotes, or give another --caption-column");
    int64_t size = (int64_t)json_string_length(value);
    if (size > CAPTION_MAX_BYTES)
        return fail(error, LONG_CAPTION);
    AUTO_FREE char *text = NULL;
    if (!text_decode_utf8(json_string_value(value), size, &text, error))
        return false;
    text_trim(text);
    if (captions)
        json_array_append_new(captions, json_string_nocheck(text));
    return true;
}

bool table_append_captions(json_t *captions, const json_t *value, Error *error) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!append_caption(captions, json_array_get(value, i), error))
            return false;
    return json_is_array(value) || append_caption(captions, value, error);
}

static int64_t kept_bytes(const json_t *value) {
    int64_t bytes = CAPTION_BYTES + (int64_t)json_string_length(value);
    for (size_t i = 0; i < json_array_size(value); i++)
        bytes += CAPTION_BYTES + (int64_t)json_string_length(json_array_get(value, i));
    return bytes;
}

bool table_add_row(CaptionTable *table, const char *name, const json_t *value, Error *error) {
    table->rows++;
    table->budget_bytes -= ROW_BYTES + (int64_t)strlen(name) + kept_bytes(value);
    if (strlen(name) > CAPTION_MAX_BYTES)
        return fail(error, "its image's name is over the limit of 1 MiB; check that it is the right file");
    if (table->budget_bytes < 0)
        return table_append_captions(NULL, value, error);
    AUTO_FREE char *key = name_normalized(name);
    if (!json_object_get(table->captions, key))
        json_object_set_new_nocheck(table->captions, key, json_array());
    return table_append_captions(json_object_get(table->captions, key), value, error);
}

#include "model_files/unsupported.h"

#include "base/embedded.h"
#include "base/memory.h"

typedef bool RowTest(const json_t *row, const void *subject);

static char *find_title(UnsupportedList list, RowTest *fits, const void *subject) {
    static const char *const keys[] = {"transformers", "parts", "part_files"};
    JsonFile table;
    Error never;
    if (!embedded_json_load("configs/unsupported_models.json", &table, &never))
        return NULL;
    const json_t *rows = json_object_get(table.root, keys[list]);
    char *title = NULL;
    for (size_t i = 0; !title && i < json_array_size(rows); i++)
        if (fits(json_array_get(rows, i), subject))
            title = string_copy(json_get_string(json_array_get(rows, i), "title"));
    json_file_close(&table);
    return title;
}

static bool fits_class(const json_t *row, const void *name) {
    const json_t *starts = json_object_get(row, "classes");
    for (size_t i = 0; i < json_array_size(starts); i++)
        if (string_starts_with(name, json_string_value(json_array_get(starts, i))))
            return true;
    return false;
}

static bool fits_hub_id(const json_t *row, const void *id) {
    size_t i;
    const json_t *start = json_object_get(row, "other_hub_id"); // of a supported model that begins alike
    if (start && !strncasecmp(id, json_string_value(start), json_string_length(start)))
        return false;
    json_array_foreach(json_object_get(row, "hub_ids"), i, start) {
        if (!strncasecmp(id, json_string_value(start), json_string_length(start)))
            return true;
    }
    return false;
}

static bool mentions_all(const TensorFiles *files, const json_t *pieces) {
    for (size_t i = 0; i < json_array_size(pieces); i++)
        if (!tensor_files_mention(files, json_string_value(json_array_get(pieces, i))))
            return false;
    return true;
}

static bool fits_tensors(const json_t *row, const void *files) {
    const json_t *lists = json_object_get(row, "tensors");
    const char *lacking = json_get_string(row, "lacks");
    for (size_t i = 0; i < json_array_size(lists); i++)
        if (mentions_all(files, json_array_get(lists, i)))
            return !lacking || !tensor_files_mention(files, lacking);
    return false;
}

char *unsupported_by_class(const char *class_name) {
    return find_title(UNSUPPORTED_TRANSFORMERS, fits_class, class_name);
}

char *unsupported_by_hub_id(const char *id) {
    return find_title(UNSUPPORTED_TRANSFORMERS, fits_hub_id, id);
}

char *unsupported_by_tensors(UnsupportedList list, const TensorFiles *files) {
    return find_title(list, fits_tensors, files);
}

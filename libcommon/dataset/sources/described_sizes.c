#include "dataset/sources/described_sizes.h"

#include "base/json.h"
#include "base/memory.h"
#include "dataset/sources/description.h"

static size_t count_values(const json_t *value) {
    return json_is_array(value) ? json_array_size(value) : value != NULL;
}

json_t *described_sizes(const char *path, Error *error) {
    Description description;
    bool ok = description_load(path, &description, error);
    json_auto_t *resolutions = json_array(), *references = json_array();
    size_t i, most_references = 0;
    int64_t largest = 0;
    json_t *entry;
    json_array_foreach(description.subsets, i, entry) {
        json_t *settings = json_object_get(entry, "settings"), *own = json_object_get(settings, "resolution");
        for (size_t j = 0; j < count_values(own); j++) {
            json_t *size = json_is_array(own) ? json_array_get(own, j) : own;
            json_append_once(resolutions, size);
            largest = max_i64(largest, json_integer_value(size));
        }
        size_t count = count_values(json_object_get(settings, "reference-dir"));
        most_references = count > most_references ? count : most_references;
    }
    while (largest && json_array_size(references) < most_references)
        json_array_append_new(references, json_integer(largest));
    json_t *sizes = ok ? json_pack("{s:O}", "resolution", resolutions) : NULL;
    json_object_update(sizes, description.training);
    if (json_array_size(references))
        json_object_set(sizes, "reference-resolution", references);
    description_free(&description);
    return sizes;
}

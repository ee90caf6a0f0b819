#include "models/supported.h"

#include "base/memory.h"

bool config_supports(const JsonFile *file, JsonNeed need, json_t *supported, Error *error) {
    json_auto_t *members = supported;
    const char *key;
    const json_t *only;
    json_object_foreach(members, key, only) {
        const json_t *value = json_object_get(file->root, key);
        value = value ? value : json_null();
        bool is_same_number = json_is_number(value) && json_is_number(only) &&
                              json_number_value(value) == json_number_value(only);
        if (is_same_number || json_equal(value, only) || (json_is_null(value) && need == JSON_OPTIONAL))
            continue;
        AUTO_FREE char *found = json_dumps(value, JSON_ENCODE_ANY),
                       *wanted = json_dumps(only, JSON_ENCODE_ANY);
        return fail(error,
                    "%s: \"%s\" is %.200s, and only %s is supported; use this part of a supported model",
                    file->path, key, found, wanted);
    }
    return true;
}

bool config_read_sizes(const JsonFile *file, const ConfigSize *sizes, Error *error) {
    for (const ConfigSize *size = sizes; size->key; size++) {
        *size->value = size->usual;
        if (!json_file_int(file, size->key, JSON_OPTIONAL, size->min, size->max, size->value, error))
            return false;
    }
    return true;
}

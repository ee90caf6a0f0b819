#include "models/supported.h"

#include "base/memory.h"
#include "models/family.h"

bool config_supports(const JsonFile *file, const char *key, JsonNeed need, json_t *supported, Error *error) {
    const json_t *value = json_object_get(file->root, key);
    bool absent = !value || json_is_null(value);
    bool ok = absent ? need == JSON_OPTIONAL : json_equal(value, supported);
    if (!ok) {
        AUTO_FREE char *found = json_dumps(absent ? json_null() : value, JSON_ENCODE_ANY);
        AUTO_FREE char *wanted = json_dumps(supported, JSON_ENCODE_ANY);
        error_set(error, STATUS_FAILED,
                  "%s: \"%s\" is %.200s, and only %s is supported; use this part of a %s model", file->path,
                  key, found, wanted, family_titles());
    }
    json_decref(supported);
    return ok;
}

bool config_read_sizes(const JsonFile *file, const ConfigSize *sizes, Error *error) {
    for (const ConfigSize *size = sizes; size->key; size++) {
        *size->value = size->usual;
        if (!json_file_int(file, size->key, JSON_OPTIONAL, size->min, size->max, size->value, error))
            return false;
    }
    return true;
}

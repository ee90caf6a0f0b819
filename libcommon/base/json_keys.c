#include "base/json_keys.h"

#include "base/memory.h"

#include <string.h>

json_t *json_get_by_part(const json_t *object, const char *text, size_t length) {
    AUTO_FREE char *key = memory_required(strndup(text, length));
    return json_object_get(object, key);
}

void json_set_by_part(json_t *object, const char *text, size_t length, json_t *value) {
    AUTO_FREE char *key = memory_required(strndup(text, length));
    json_object_set_new_nocheck(object, key, value);
}

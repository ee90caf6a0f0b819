#include "peers/ai_toolkit_document.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/words.h"

#include <string.h>

json_t *ai_toolkit_process(const json_t *root) {
    return json_array_get(json_object_get(json_object_get(root, "config"), "process"), 0);
}

const char *ai_toolkit_name(const json_t *root) {
    return json_get_string(json_object_get(root, "config"), "name");
}

// NOLINTNEXTLINE(misc-no-recursion): a document's nesting is bounded
json_t *ai_toolkit_named(json_t *value, const char *name) {
    enum { MAX_NAME_BYTES = 255, MAX_TEXT_BYTES = 4096 }; // so that a small file stays small
    const char *text = json_string_value(value), *key;
    if (!name || strlen(name) > MAX_NAME_BYTES || json_string_length(value) > MAX_TEXT_BYTES)
        return json_incref(value);
    if (text) {
        AUTO_FREE char *named = text_replace(text, "[name]", name);
        return json_string_nocheck(named);
    }
    json_t *copy = json_copy(value), *item;
    size_t i;
    json_array_foreach(value, i, item) json_array_set_new(copy, i, ai_toolkit_named(item, name));
    json_object_foreach(value, key, item)
        json_object_set_new_nocheck(copy, key, ai_toolkit_named(item, name));
    return copy;
}

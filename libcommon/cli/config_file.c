#include "cli/config_file.h"

#include <ctype.h>

bool config_file_set(ConfigFile *file, const char *name, json_t *value, bool extends, Error *error) {
    name += is_flag(name) ? 2 : 0;
    AUTO_FREE char *key = option_key(name);
    size_t count = json_array_size(value);
    json_object_set_new_nocheck(file->spellings, key, json_string_nocheck(name));
    json_t *earlier = json_object_get(file->settings, key);
    if (!extends && earlier && !json_is_null(earlier) && !json_equal(earlier, value))
        json_object_set_new_nocheck(file->repeated, key, json_true());
    if (extends && json_is_array(earlier))
        json_array_append_new(earlier, value);
    else
        json_object_set_new_nocheck(file->settings, key, extends ? json_pack("[o]", value) : value);
    if (count > MAX_CONFIG_VALUES)
        return fail(error, "a list has over a million values; name folders, not their files");
    return json_object_size(file->settings) <= MAX_CONFIG_NAMES ||
           fail(error, "it names over the limit of %d options; check that it is the right file",
                MAX_CONFIG_NAMES);
}

char setting_separator(const char *line) {
    const char *end = line;
    while (isalnum((unsigned char)*end) || *end == '_' || (*end == '-' && end > line))
        end++;
    if (*line == '"' || *line == '\'') {
        const char *close = line + 1 + strcspn(line + 1, "\"'\n");
        end = *close == *line ? close + 1 : line;
    }
    end += strspn(end, " \t");
    return (char)(end > line && (*end == '=' || (*end == ':' && strchr(" \n", end[1]))) ? *end : 0);
}

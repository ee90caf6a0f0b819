// The [values] tables of peers/peer.h: what each value of another trainer's option means.
#include "peers/translation.h"

#define RESERVED_KEYS "decides|if_absent|otherwise"

enum { MAP_LEVELS = 3 };

// One name's tables for the variant, the family and every model. Any may be NULL.
typedef struct {
    json_t *levels[MAP_LEVELS];
} ValueMap;

static ValueMap find_map(const Translation *t, const char *name) {
    const json_t *owners[] = {t->variant ? json_object_get(peer_section(t->peer, "variants"), t->variant)
                                         : NULL,
                              json_object_get(peer_section(t->peer, "families"), t->family)};
    return (ValueMap){{json_object_get(json_object_get(owners[0], "values"), name),
                       json_object_get(json_object_get(owners[1], "values"), name),
                       json_object_get(peer_section(t->peer, "values"), name)}};
}

static json_t *map_get(const ValueMap *map, const char *key) {
    json_t *entry = NULL;
    for (int i = 0; !entry && i < MAP_LEVELS; i++)
        entry = json_object_get(map->levels[i], key);
    return entry;
}

static bool lists_value(const char *list, const char *text) {
    AUTO_FREE char *copy = string_copy(list);
    for (char *rest = copy; rest;)
        if (same_value_text(strsep(&rest, "|"), text))
            return true;
    return false;
}

static json_t *find_entry(const ValueMap *map, const json_t *value, const char *text) {
    for (int i = 0; i < MAP_LEVELS; i++) {
        const char *list;
        json_t *entry;
        json_object_foreach(map->levels[i], list, entry) {
            if (name_position(list, RESERVED_KEYS) < 0 && lists_value(list, text))
                return entry;
        }
    }
    json_t *entry = value_is_switch(value) ? map_get(map, value_is_on(value) ? "true" : "false") : NULL;
    return entry ? entry : map_get(map, "otherwise");
}

static const char *accepted_values(Translation *t, const ValueMap *map) {
    char *accepted = NULL;
    for (int i = 0; i < MAP_LEVELS; i++) {
        const char *list;
        const json_t *entry;
        json_object_foreach(map->levels[i], list, entry) {
            if (json_is_object(entry) && name_position(list, RESERVED_KEYS) < 0 &&
                map_get(map, list) == entry)
                string_join(&accepted, "|", list);
        }
    }
    return accepted ? translation_format(t, "set it to %s", options_keep(t->options, accepted)) : "remove it";
}

static void put_settings(Translation *t, const char *name, const char *text, json_t *entry, bool is_default) {
    const char *key;
    const json_t *value;
    json_object_foreach(entry, key, value) {
        const char *filled = options_keep(t->options, text_replace(value_text(t, value), "{}", text));
        if (!strcmp(key, "warning")) {
            translation_warn_in_train(t, "%s = %.80s: %s", name, text, filled);
        } else if (is_default) {
            json_object_set_new(t->implied, key, json_string_nocheck(filled));
        } else {
            setting_put_text(t, key, filled);
            json_object_set_new(t->file->original_names, key, json_string(name));
        }
    }
}

// Returns false if it leaves the setting to its other rule.
static bool apply_map(Translation *t, const char *name, const json_t *given) {
    ValueMap map = find_map(t, name);
    if (!map.levels[0] && !map.levels[1] && !map.levels[2])
        return false;
    bool is_default = !given || json_is_null(given);
    const json_t *value = is_default ? map_get(&map, "if_absent") : given;
    if (!value)
        return true;
    const char *text = value_text(t, value), *decides = json_string_value(map_get(&map, "decides"));
    json_t *entry = find_entry(&map, value, text);
    if (json_is_true(entry))
        return false;
    if (json_is_object(entry))
        put_settings(t, name, text, entry, is_default && !peer_section(t->peer, "becomes"));
    else if (!decides || translation_decides(t, decides))
        translation_refuse_value(t, name, text, entry ? json_string_value(entry) : accepted_values(t, &map));
    return true;
}

bool refuse_other_kind(Translation *t) {
    size_t i;
    const json_t *key;
    json_array_foreach(peer_section(t->peer, "kind_keys"), i, key) {
        const char *name = json_string_value(key), *text = setting_text(t, name);
        ValueMap map = {{json_object_get(peer_section(t->peer, "values"), name)}};
        const json_t *entry = text ? find_entry(&map, json_object_get(t->settings, name), text) : NULL;
        if (!json_is_string(entry))
            continue;
        translation_fault(t, "%s is %.80s: %s", name, text, json_string_value(entry));
        json_object_clear(t->settings);
        return true;
    }
    return false;
}

void apply_value_maps(Translation *t, void (*apply_rule)(Translation *t, const char *key)) {
    // All are taken out first, so that what one table sets is not read as a value for another.
    json_auto_t *given = json_object();
    const char *name;
    json_t *unused;
    json_object_foreach(peer_section(t->peer, "mapped"), name, unused) {
        json_object_set(given, name, json_object_get(t->settings, name));
        json_object_del(t->settings, name);
    }
    json_object_foreach(peer_section(t->peer, "mapped"), name, unused) {
        json_t *value = json_object_get(given, name);
        if (apply_map(t, name, value) || !value || json_is_null(value))
            continue;
        if (setting_text(t, name))
            translation_warn_in_train(t, "%s has no effect beside the file's other keys", name);
        else
            json_object_set(t->settings, name, value);
        apply_rule(t, name);
    }
}

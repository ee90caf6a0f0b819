#include "dataset/sources/description_keys.h"

#include "base/document.h"
#include "base/memory.h"
#include "base/words.h"
#include "dataset/subset.h"

#include <string.h>

void description_fault(Description *description, const Error *error) {
    enum { MAX_FAULTS = 20 };
    size_t count = json_object_size(description->faults);
    description->status = count ? description->status : error->status;
    if (count < MAX_FAULTS && !json_object_get(description->faults, error->message))
        json_object_set_new_nocheck(description->faults, error->message,
                                    json_string_nocheck(description->entry ? description->entry : ""));
}

void description_mark_unneeded(Description *description, const json_t *entry, const char *key) {
    const json_t *value = json_object_get(entry, key);
    if (value && !json_is_null(value))
        json_object_set_new(description->unneeded, key, json_true());
}

void description_warn(Description *description, const char *text) {
    json_object_set_new(description->warnings, text, json_true());
}

bool description_is_on(const json_t *entry, const char *key) {
    return value_is_on(json_object_get(entry, key));
}

bool description_number(const json_t *entry, const char *key, double *number, Error *error) {
    const json_t *value = json_object_get(entry, key);
    if (!value || json_is_null(value))
        return true;
    const char *text = json_string_value(value);
    *number = json_number_value(value);
    return ((text ? text_to_real(text, number) : json_is_number(value)) && *number >= 0 && *number <= 1e9) ||
           fail(error, "%s must be a number from 0 to 1e9; correct it", key);
}

bool description_set(json_t *settings, const char *key, const char *option, json_t *value, Error *error) {
    json_object_set_new(settings, option, value);
    json_auto_t *alone = json_pack("{s:O}", option, value);
    Subset subset;
    Options *options = NULL;
    bool ok = !json_is_object(value) ? subset_parse(alone, &subset, &options, error)
                                     : fail(error, "it must be one value; correct it");
    options_free(options);
    return ok || fail_within(error, "%s", key);
}

static bool fail_unknown(const DescriptionKey *keys, const char *name, Error *error) {
    AUTO_FREE char *all = NULL;
    for (; keys->names; keys++)
        string_join(&all, "|", keys->names);
    AUTO_FREE char *nearest = nearest_name(name, all);
    return nearest ? fail_usage(error, "unknown key %.100s; did you mean %s?", name, nearest)
                   : fail_usage(error, "unknown key %.100s; remove it", name);
}

static bool take_key(Description *description, const DescriptionKey *keys, const char *name, json_t *value,
                     json_t *settings, Error *error) {
    const DescriptionKey *key = keys;
    while (key->names && name_position(name, key->names) < 0)
        key++;
    if (!key->names)
        return fail_unknown(keys, name, error);
    if (strchr(name, '-'))
        return fail_usage(error, "unknown key %s; write it with underscores", name);
    if (key->kind == KEY_SWITCH && !value_is_switch(value))
        return fail(error, "%s must be true or false; correct it", name);
    if (key->kind == KEY_UNNEEDED)
        json_object_set_new(description->unneeded, name, json_true());
    if (key->kind == KEY_UNUSED && value_is_on(value)) {
        AUTO_FREE char *text = string_format("%s has no effect: %s", name, key->meaning);
        description_warn(description, text);
    }
    if (key->kind == KEY_REFUSED && value_is_on(value))
        return fail_refused(error, name, key->meaning);
    if ((key->kind != KEY_SAME && key->kind != KEY_RENAMED) || json_is_null(value))
        return true;
    AUTO_FREE char *hyphenated = text_replace(name, "_", "-");
    return description_set(settings, name, key->kind == KEY_SAME ? hyphenated : key->meaning,
                           json_incref(value), error);
}

void description_take_keys(Description *description, const DescriptionKey *keys, json_t *entry,
                           json_t *settings) {
    const char *name;
    json_t *value;
    Error error;
    json_object_foreach(entry, name, value) {
        if (name[0] && !is_comment_key(name) && !take_key(description, keys, name, value, settings, &error))
            description_fault(description, &error);
    }
}

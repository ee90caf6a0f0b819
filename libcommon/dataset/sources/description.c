#include "dataset/sources/description.h"

#include "base/document.h"
#include "base/memory.h"
#include "base/words.h"
#include "dataset/subset.h"

#include <string.h>

bool is_description(const json_t *root) {
    const json_t *first = json_array_get(root, 0);
    return json_object_get(root, "datasets") || json_object_get(root, "general") ||
           (json_object_get(first, "id") && json_object_get(first, "type")) ||
           json_object_get(first, "instance_data_dir") || json_object_get(first, "dataset_type");
}

void description_fault(Description *description, const Error *error) {
    enum { MAX_FAULTS = 20 };
    size_t count = json_object_size(description->faults);
    description->status = count ? description->status : error->status;
    if (count < MAX_FAULTS && !json_object_get(description->faults, error->message))
        json_object_set_new_nocheck(description->faults, error->message,
                                    json_string_nocheck(description->entry ? description->entry : ""));
}

void description_pass_over(Description *description, const json_t *entry, const char *key) {
    const json_t *value = json_object_get(entry, key);
    if (value && !json_is_null(value))
        json_object_set_new(description->unneeded, key, json_true());
}

void description_warn(Description *description, const char *text) {
    for (size_t i = 0; i < json_array_size(description->warnings); i++)
        if (!strcmp(json_string_value(json_array_get(description->warnings, i)), text))
            return;
    json_array_append_new(description->warnings, json_string(text));
}

static bool fail_with_faults(const Description *description, Error *error) {
    char *all = NULL;
    const char *message;
    const json_t *entry;
    json_object_foreach(description->faults, message, entry) {
        string_append(&all, "%s%.200s%s%s", all ? ". Also, " : "", json_string_value(entry),
                      json_string_length(entry) ? ": " : "", message);
    }
    error_set(error, description->status, "%s", all);
    free(all);
    return false;
}

bool description_read(const json_t *root, Description *description, Error *error) {
    *description = (Description){.subsets = json_array(),
                                 .training = json_object(),
                                 .unneeded = json_object(),
                                 .warnings = json_array(),
                                 .faults = json_object()};
    bool ok = (json_is_array(root) ? description_read_simpletuner : description_read_kohya)(root, description,
                                                                                            error);
    description->entry = NULL;
    if (!ok)
        description_fault(description, error);
    if (json_object_size(description->faults) > 0)
        return fail_with_faults(description, error);
    return json_array_size(description->subsets) > 0 ||
           fail(error, "it lists no images that are in use; add %s",
                json_is_array(root) ? "an entry with instance_data_dir"
                                    : "[[datasets.subsets]] with an image_dir");
}

void description_free(Description *description) {
    json_decref(description->subsets);
    json_decref(description->defaults);
    json_decref(description->training);
    json_decref(description->unneeded);
    json_decref(description->warnings);
    json_decref(description->faults);
    *description = (Description){0};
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
    json_t *alone = json_pack("{s:O}", option, value);
    Subset subset;
    Options *options = NULL;
    bool ok = !json_is_object(value) ? subset_parse(alone, &subset, &options, error)
                                     : fail(error, "it must be one value; correct it");
    options_free(options);
    json_decref(alone);
    return ok || fail_within(error, "%s", key);
}

static bool fail_unknown(const PeerKey *keys, const char *name, Error *error) {
    char *all = string_copy(keys->names);
    while ((++keys)->names)
        string_append(&all, "|%s", keys->names);
    char *nearest = nearest_name(name, all);
    if (nearest)
        error_set(error, STATUS_USAGE, "unknown key %.100s; did you mean %s?", name, nearest);
    else
        error_set(error, STATUS_USAGE, "unknown key %.100s; remove it", name);
    free(nearest);
    free(all);
    return false;
}

static bool take_key(Description *description, const PeerKey *keys, const char *name, json_t *value,
                     json_t *settings, Error *error) {
    const PeerKey *key = keys;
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
        char *text = string_format("%s has no effect: %s", name, key->meaning);
        description_warn(description, text);
        free(text);
    }
    if (key->kind == KEY_REFUSED && value_is_on(value))
        return fail_usage(error, "%s is not supported, and ignoring it would change the result; %s", name,
                          key->meaning);
    return key->kind != KEY_RENAMED || json_is_null(value) ||
           description_set(settings, name, key->meaning, json_incref(value), error);
}

void description_take_keys(Description *description, const PeerKey *keys, json_t *entry, json_t *settings) {
    const char *name;
    json_t *value;
    Error error;
    json_object_foreach(entry, name, value) {
        if (name[0] && !is_comment_key(name) && !take_key(description, keys, name, value, settings, &error))
            description_fault(description, &error);
    }
}

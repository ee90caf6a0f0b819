#include "dataset/sources/stored_options.h"

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/words.h"

#include <string.h>

// An object: the bucket options that were given, by their names, but for the resolutions.
#define CACHE_BUCKET_RULES "bucket_rules"

static void note_inherited(const Options *options, json_t *settings) {
    AUTO_FREE char *text = NULL;
    const char *name;
    const json_t *value;
    json_object_foreach(settings, name, value) {
        if (!options_inherited(options, name))
            continue;
        AUTO_FREE char *shown =
            json_is_string(value) ? shell_word(json_string_value(value)) : json_to_text(value, false);
        string_append(&text, " --%s=", name);
        for (const char *c = shown; *c; c++)
            if (!json_is_array(value) || !strchr("[ ]", *c))
                string_append(&text, "%c", *c);
    }
    if (text)
        log_note("taking from the list:%s", text);
}

bool stored_options_inherit(const char *folder, Options *options, Error *error) {
    if (!cache_exists(folder))
        return true;
    Cache *cache = cache_open(folder, CACHE_CREATE, error);
    if (!cache)
        return false;
    const json_t *stored = cache_settings(cache);
    json_auto_t *settings = json_object();
    json_object_update(settings, json_object_get(stored, CACHE_BUCKET_RULES));
    // Either of the two states the size, and a list of several resolutions has no one size.
    json_t *resolutions = json_object_get(stored, CACHE_RESOLUTIONS);
    if (resolutions && !json_object_get(stored, CACHE_BUCKET_RULES))
        log_warning("the list in %s does not record its bucket rules; give those that it was made with",
                    folder);
    if (options_given(options, "resolution") || json_array_size(resolutions) > 1)
        json_object_del(settings, "base-size");
    if (!options_given(options, "base-size") && !json_object_get(settings, "base-size"))
        json_object_set(settings, "resolution", resolutions);
    json_object_set(settings, "trigger-word", json_object_get(stored, CACHE_TRIGGER_WORD));
    bool ok = options_inherit(options, settings, error) || fail_within(error, "the list in %s", folder);
    if (ok)
        note_inherited(options, settings);
    cache_close(cache);
    return ok;
}

static json_t *bucket_rules(const Options *options) {
    json_auto_t *given = subset_settings(options);
    json_t *rules = json_object();
    for (const Option *option = subset_bucket_options; option->name; option++)
        if (strcmp(option->name, "resolution") != 0)
            json_object_set(rules, option->name, json_object_get(given, option->name));
    return rules;
}

// An empty `value` removes the setting, unless the list is being extended.
static void change(json_t *changes, const Cache *cache, const char *name, json_t *value, bool append) {
    if (json_object_size(value) > 0 || json_string_length(value) > 0)
        json_object_set(changes, name, value);
    else if (!append && json_object_get(cache_settings(cache), name))
        json_object_set_new(changes, name, json_null());
}

bool stored_options_save(Cache *cache, const SubsetList *subsets, bool append, Error *error) {
    json_auto_t *trigger = NULL, *rules = NULL, *changes = json_object();
    for (int64_t i = 0; i < subsets->count; i++) {
        const Subset *subset = &subsets->items[i];
        if (!trigger && subset->captions.trigger_word && !subset->regularization)
            trigger = json_text(subset->captions.trigger_word);
        if (!rules && !subset->regularization && !subset->held_out)
            rules = bucket_rules(subsets->options[i]);
    }
    change(changes, cache, CACHE_TRAINING_OPTIONS, subsets->training, append);
    change(changes, cache, CACHE_TRIGGER_WORD, trigger, append);
    json_object_set(changes, CACHE_BUCKET_RULES, rules);
    return json_object_size(changes) == 0 || cache_update_settings(cache, changes, error);
}

#include "cache-format/handle.h"

#include "base/json.h"
#include "base/memory.h"

#define SETTINGS_KEY "settings"

// A new object, or NULL.
static json_t *read_settings(const Cache *cache, Transaction *transaction, Error *error) {
    Bytes text;
    if (!store_get(transaction, TABLE_META, bytes_of_text(SETTINGS_KEY), &text, error))
        return NULL;
    json_t *settings = text.data ? json_loadb(text.data, (size_t)text.size, 0, NULL) : json_object();
    if (json_is_object(settings))
        return settings;
    json_decref(settings);
    error_set(error, STATUS_FAILED,
              "cache %s: its settings are damaged; copy it again, or remove it and run dit-bucket",
              cache->folder);
    return NULL;
}

static bool load_action(Transaction *transaction, void *context, Error *error) {
    Cache *cache = context;
    cache->settings = read_settings(cache, transaction, error);
    return cache->settings != NULL;
}

bool settings_load(Cache *cache, Error *error) {
    return store_view(cache->store, load_action, cache, error);
}

static void merge(json_t *settings, const json_t *changes) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)changes, key, value) {
        if (json_is_null(value))
            json_object_del(settings, key);
        else if (!json_equal(json_object_get(settings, key), value))
            json_object_set_new(settings, key, json_deep_copy(value));
    }
}

bool settings_apply(Cache *cache, Transaction *transaction, const json_t *changes, Error *error) {
    json_t *settings = read_settings(cache, transaction, error);
    if (!settings)
        return false;
    merge(settings, changes);
    AUTO_FREE char *text = json_dumps(settings, JSON_COMPACT | JSON_SORT_KEYS);
    bool ok = store_put(transaction, TABLE_META, bytes_of_text(SETTINGS_KEY), bytes_of_text(text),
                        &cache->changed, error);
    // The handle takes only its own changes: an encoder keeps its id even if another has replaced it.
    if (ok)
        merge(cache->settings, changes);
    json_decref(settings);
    return ok;
}

const json_t *cache_settings(const Cache *cache) {
    return cache->settings;
}

const char *cache_setting_string(const Cache *cache, const char *name) {
    return json_get_string(cache->settings, name);
}

int64_t cache_setting_integer(const Cache *cache, const char *name) {
    return json_get_int(cache->settings, name);
}

typedef struct {
    Cache *cache;
    const json_t *changes;
} Update;

static bool update_action(Transaction *transaction, void *context, Error *error) {
    const Update *update = context;
    return settings_apply(update->cache, transaction, update->changes, error);
}

bool cache_update_settings(Cache *cache, const json_t *changes, Error *error) {
    return cache_commit(cache, error) &&
           store_change(cache->store, update_action, &(Update){cache, changes}, error);
}

typedef struct {
    Cache *cache;
    const char *const *prompts;
    int64_t count;
    bool append;
} PromptUpdate;

static void append_once(json_t *array, json_t *value) {
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_equal(json_array_get(array, i), value))
            return;
    json_array_append(array, value);
}

static bool prompts_action(Transaction *transaction, void *context, Error *error) {
    const PromptUpdate *update = context;
    json_t *settings = read_settings(update->cache, transaction, error);
    if (!settings)
        return false;
    json_t *prompts = json_array();
    if (update->append)
        json_array_extend(prompts, json_object_get(settings, CACHE_VALIDATION_PROMPTS));
    for (int64_t i = 0; i < update->count; i++) {
        json_auto_t *prompt = json_text(update->prompts[i]);
        append_once(prompts, prompt);
    }
    json_auto_t *changes = json_pack("{s:o}", CACHE_VALIDATION_PROMPTS, prompts);
    bool ok = settings_apply(update->cache, transaction, changes, error);
    json_decref(settings);
    return ok;
}

bool cache_set_prompts(Cache *cache, const char *const *prompts, int64_t count, bool append, Error *error) {
    PromptUpdate update = {cache, prompts, count, append};
    return cache_commit(cache, error) && store_change(cache->store, prompts_action, &update, error);
}

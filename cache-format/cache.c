// The handle and its settings. tables.c has the records.
#include "base/clock.h"
#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/words.h"
#include "cache-format/handle.h"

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

Cache *cache_open(const char *folder, CacheMode mode, Error *error) {
    Cache *cache = NEW(Cache, 1);
    cache->folder = string_copy(folder);
    cache->folder_word = shell_word(folder);
    cache->committed_at = clock_seconds();
    pthread_mutex_init(&cache->pending_mutex, NULL);
    cache->store = store_open(cache->folder, mode, error);
    if (cache->store && store_view(cache->store, load_action, cache, error))
        return cache;
    cache_close(cache);
    return NULL;
}

void cache_close(Cache *cache) {
    if (!cache)
        return;
    pending_clear(cache);
    pthread_mutex_destroy(&cache->pending_mutex);
    json_decref(cache->settings);
    store_close(cache->store);
    free(cache->folder);
    free(cache->folder_word);
    free(cache);
}

const char *cache_folder(const Cache *cache) {
    return cache->folder;
}

int64_t cache_bytes(const Cache *cache) {
    return store_file_bytes(cache->store);
}

bool cache_spare_bytes(Cache *cache, int64_t *bytes, Error *error) {
    int64_t used;
    bool ok = store_used_bytes(cache->store, &used, error);
    *bytes = max_i64(cache_bytes(cache) - used, 0);
    return ok;
}

bool cache_finish(Cache *cache, CacheStage stage, Error *error) {
    static const char *const stamps[] = {"bucket.stamp", "vae.stamp", "text.stamp"};
    AUTO_FREE char *path = path_join(cache->folder, stamps[stage]);
    return cache_commit(cache, error) && ((!cache->changed && path_exists(path)) || file_touch(path, error));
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
    json_auto_t *settings = read_settings(cache, transaction, error);
    if (!settings)
        return false;
    merge(settings, changes);
    if (json_is_true(json_object_get(changes, CACHE_TEXT_MASKED)) &&
        !store_raise_version(transaction, CACHE_REFERENCES_VERSION, error))
        return false;
    AUTO_FREE char *text = json_dumps(settings, JSON_COMPACT | JSON_SORT_KEYS);
    if (!store_put(transaction, TABLE_META, bytes_of_text(SETTINGS_KEY), bytes_of_text(text), &cache->changed,
                   error))
        return false;
    // The handle takes only its own changes: an encoder keeps its id even if another has replaced it.
    merge(cache->settings, changes);
    return true;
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

// Another process may have changed the list since this handle read it.
static bool append_prompts_action(Transaction *transaction, void *context, Error *error) {
    const Update *update = context;
    json_auto_t *settings = read_settings(update->cache, transaction, error), *prompts = json_array();
    json_array_extend(prompts, json_object_get(settings, CACHE_VALIDATION_PROMPTS));
    for (size_t i = 0; i < json_array_size(update->changes); i++)
        json_append_once(prompts, json_array_get(update->changes, i));
    json_auto_t *changes = json_pack("{s:O}", CACHE_VALIDATION_PROMPTS, prompts);
    return settings && settings_apply(update->cache, transaction, changes, error);
}

bool cache_append_prompts(Cache *cache, const json_t *prompts, Error *error) {
    return cache_commit(cache, error) &&
           store_change(cache->store, append_prompts_action, &(Update){cache, prompts}, error);
}

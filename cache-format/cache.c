// Opening and closing. tables.c has the records, and settings.c the settings.
#include "base/clock.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/words.h"
#include "cache-format/handle.h"

Cache *cache_open(const char *folder, CacheMode mode, Error *error) {
    Cache *cache = NEW(Cache, 1);
    cache->folder = string_copy(folder);
    cache->folder_word = shell_word(folder);
    cache->committed_at = clock_seconds();
    pthread_mutex_init(&cache->pending_mutex, NULL);
    cache->store = store_open(cache->folder, mode, error);
    if (cache->store && settings_load(cache, error))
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

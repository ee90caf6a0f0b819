// Reading and writing the records of the latents' and the texts' tables.
#include "base/clock.h"
#include "base/finite.h"
#include "base/memory.h"
#include "cache-format/handle.h"
#include "cache-format/record.h"

// A commit costs two syncs, which is more than encoding a small image does.
#define COMMIT_SECONDS 1.0
#define COMMIT_BYTES (32 * MIB)

// The kernel maps up to 2 MiB around each page that a lookup touches.
enum { LOOKUPS_BETWEEN_DROPS = 256 };

static const struct {
    Table table;
    const char *noun, *encoder;
} tables[] = {
    [CACHE_LATENTS] = {TABLE_LATENTS, "latent", "dit-vae-encode"},
    [CACHE_TEXTS] = {TABLE_TEXTS, "text", "dit-text-encode"},
    [CACHE_MASKS] = {TABLE_LATENTS, "mask", NULL},
};

void pending_clear(Cache *cache) {
    for (int64_t i = 0; i < cache->pending_count; i++)
        free((void *)cache->pending[i].value.data);
    free(cache->pending);
    cache->pending = NULL;
    cache->pending_count = cache->pending_bytes = 0;
}

typedef struct {
    Hash key;
    bool *present;
} Lookup;

typedef struct {
    Table table;
    const Lookup *lookups;
    int64_t count;
} LookupBatch;

static int compare_lookups(const void *a, const void *b) {
    return memcmp(&((const Lookup *)a)->key, &((const Lookup *)b)->key, sizeof(Hash));
}

static bool lookup_action(Transaction *transaction, void *context, Error *error) {
    const LookupBatch *batch = context;
    for (int64_t i = 0; i < batch->count; i++) {
        Bytes value;
        if (!store_get(transaction, batch->table, bytes_of_hash(&batch->lookups[i].key), &value, error))
            return false;
        *batch->lookups[i].present = value.data != NULL;
    }
    return true;
}

bool cache_contains(Cache *cache, CacheTable table, const Hash *keys, int64_t count, bool *present,
                    Error *error) {
    // In key order, each page of the tree is needed once.
    AUTO_FREE Lookup *lookups = NEW(Lookup, count);
    for (int64_t i = 0; i < count; i++)
        lookups[i] = (Lookup){keys[i], &present[i]};
    qsort(lookups, (size_t)count, sizeof *lookups, compare_lookups);
    bool ok = true;
    for (int64_t first = 0; ok && first < count; first += LOOKUPS_BETWEEN_DROPS) {
        LookupBatch batch = {tables[table].table, lookups + first,
                             min_i64(LOOKUPS_BETWEEN_DROPS, count - first)};
        ok = store_view(cache->store, lookup_action, &batch, error);
    }
    return ok;
}

char *cache_mending_command(const Cache *cache, CacheTable table) {
    const char *encoder = tables[table].encoder;
    return encoder ? string_format("`%s --cache %s --verify`", encoder, cache->folder_word)
                   : string_copy(BUCKET_AGAIN);
}

typedef struct {
    const Cache *cache;
    CacheTable table;
    Hash key;
    // One of these three is wanted.
    RecordState *state;
    CacheRecord *description;
    const CacheTensor *tensors;
    int count;
} Reading;

static bool read_action(Transaction *transaction, void *context, Error *error) {
    const Reading *reading = context;
    Bytes value;
    if (!store_get(transaction, tables[reading->table].table, bytes_of_hash(&reading->key), &value, error))
        return false;
    if (reading->state) {
        *reading->state = !value.data                            ? RECORD_ABSENT
                          : record_is_sound(reading->key, value) ? RECORD_SOUND
                                                                 : RECORD_DAMAGED;
        return true;
    }
    Error cause;
    if (value.data &&
        (reading->description ? record_describe(reading->key, value, reading->description, &cause)
                              : record_decode(reading->key, value, reading->tensors, reading->count, &cause)))
        return true;
    const char *folder = reading->cache->folder, *noun = tables[reading->table].noun;
    AUTO_FREE char *command = cache_mending_command(reading->cache, reading->table);
    if (!value.data)
        return fail(error, "cache %s lacks a %s record; run %s", folder, noun, command);
    bool is_sound = record_is_sound(reading->key, value);
    return fail(error, "cache %s: %s record %s %s; %s%s", folder, noun, hash_hex(reading->key).text,
                cause.message, is_sound ? "" : "run ",
                is_sound ? "copy the cache again, or prepare a new one for this model" : command);
}

bool cache_examine(Cache *cache, CacheTable table, Hash key, RecordState *state, Error *error) {
    return store_view(cache->store, read_action, &(Reading){cache, table, key, .state = state}, error);
}

bool cache_describe(Cache *cache, CacheTable table, Hash key, CacheRecord *record, Error *error) {
    return store_view(cache->store, read_action, &(Reading){cache, table, key, .description = record}, error);
}

bool cache_read(Cache *cache, CacheTable table, Hash key, const CacheTensor *tensors, int count,
                Error *error) {
    return store_view(cache->store, read_action,
                      &(Reading){cache, table, key, .tensors = tensors, .count = count}, error);
}

static bool commit_action(Transaction *transaction, void *context, Error *error) {
    Cache *cache = context;
    for (int64_t i = 0; i < cache->pending_count; i++) {
        const PendingRecord *record = &cache->pending[i];
        if (!store_put(transaction, record->table, bytes_of_hash(&record->key), record->value,
                       &cache->changed, error))
            return false;
    }
    return true;
}

bool cache_commit(Cache *cache, Error *error) {
    pthread_mutex_lock(&cache->pending_mutex);
    bool ok = cache->pending_count == 0 || store_change(cache->store, commit_action, cache, error);
    if (ok)
        pending_clear(cache);
    cache->committed_at = clock_seconds();
    pthread_mutex_unlock(&cache->pending_mutex);
    return ok;
}

bool cache_check_record(const CacheTensor *tensors, int count, Error *error) {
    for (int i = 0; i < count; i++) {
        if (record_tensor_bytes(&tensors[i]) > RECORD_MAX_TENSOR_BYTES)
            return fail(error, "%s is over the cache's limit of 2 GiB a tensor; lower --resolution",
                        tensors[i].name);
        if (!values_are_finite(tensors[i].data, tensors[i].type, cache_tensor_elements(&tensors[i])))
            return fail(
                error,
                "%s has a value that is not finite, and was not cached; check the encoder's weights, or "
                "try --mixed-precision no",
                tensors[i].name);
    }
    return true;
}

// A batch is held twice while it is committed, and a record twice more while it is compressed.
int64_t cache_write_bytes(int64_t record_bytes, int64_t count) {
    return 2 * (min_i64(record_bytes * count, COMMIT_BYTES + record_bytes) + record_bytes);
}

bool cache_put(Cache *cache, CacheTable table, Hash key, const CacheTensor *tensors, int count,
               Error *error) {
    if (!cache_check_record(tensors, count, error))
        return false;
    PendingRecord record = {tables[table].table, key, record_encode(key, tensors, count)};
    pthread_mutex_lock(&cache->pending_mutex);
    APPEND(cache->pending, cache->pending_count, record);
    cache->pending_bytes += record.value.size;
    bool due =
        cache->pending_bytes >= COMMIT_BYTES || clock_seconds() - cache->committed_at >= COMMIT_SECONDS;
    pthread_mutex_unlock(&cache->pending_mutex);
    return !due || cache_commit(cache, error);
}

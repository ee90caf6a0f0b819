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
    int64_t index; // among the caller's keys
} Lookup;

typedef struct {
    const Cache *cache;
    CacheTable table;
    const Lookup *lookups;
    int64_t count;
    // Either the first is wanted, or the rows of this tensor.
    bool *present;
    const char *tensor;
    int64_t *rows;
} LookupBatch;

static int compare_lookups(const void *a, const void *b) {
    return memcmp(&((const Lookup *)a)->key, &((const Lookup *)b)->key, sizeof(Hash));
}

// Runs `action` on all the keys, a batch at a time. In key order, each page of the tree is needed once.
static bool look_up(LookupBatch batch, const Hash *keys, int64_t count, StoreAction action, Error *error) {
    AUTO_FREE Lookup *lookups = NEW(Lookup, count);
    for (int64_t i = 0; i < count; i++)
        lookups[i] = (Lookup){keys[i], i};
    qsort(lookups, (size_t)count, sizeof *lookups, compare_lookups);
    bool ok = true;
    for (int64_t first = 0; ok && first < count; first += LOOKUPS_BETWEEN_DROPS) {
        batch.lookups = lookups + first;
        batch.count = min_i64(LOOKUPS_BETWEEN_DROPS, count - first);
        ok = store_view(batch.cache->store, action, &batch, error);
    }
    return ok;
}

static bool get_record(Transaction *transaction, CacheTable table, Hash key, Bytes *value, Error *error) {
    return store_get(transaction, tables[table].table, bytes_of_hash(&key), value, error);
}

static bool presence_action(Transaction *transaction, void *context, Error *error) {
    const LookupBatch *batch = context;
    for (const Lookup *lookup = batch->lookups; lookup < batch->lookups + batch->count; lookup++) {
        Bytes value;
        if (!get_record(transaction, batch->table, lookup->key, &value, error))
            return false;
        batch->present[lookup->index] = value.data != NULL;
    }
    return true;
}

bool cache_contains(Cache *cache, CacheTable table, const Hash *keys, int64_t count, bool *present,
                    Error *error) {
    return look_up((LookupBatch){cache, table, .present = present}, keys, count, presence_action, error);
}

char *cache_mending_command(const Cache *cache, CacheTable table) {
    const char *encoder = tables[table].encoder;
    return encoder ? string_format("`%s --cache %s --verify`", encoder, cache->folder_word)
                   : string_copy(BUCKET_AGAIN);
}

// `cause` is from record.h.
static bool fail_record(const Cache *cache, CacheTable table, Hash key, Bytes value, const Error *cause,
                        Error *error) {
    const char *folder = cache->folder, *noun = tables[table].noun;
    AUTO_FREE char *command = cache_mending_command(cache, table);
    if (!value.data)
        return fail(error, "cache %s lacks a %s record; run %s", folder, noun, command);
    bool is_sound = record_is_sound(key, value);
    return fail(error, "cache %s: %s record %s %s; %s%s", folder, noun, hash_hex(key).text, cause->message,
                is_sound ? "" : "run ",
                is_sound ? "copy the cache again, or prepare a new one for this model" : command);
}

static Bytes header_part(Bytes value) {
    return (Bytes){value.data, min_i64(value.size, RECORD_HEADER_BYTES)};
}

static bool read_rows(const Transaction *transaction, Hash key, Bytes value, const char *name, int64_t *rows,
                      Error *cause) {
    char header[RECORD_HEADER_BYTES];
    store_copy(transaction, header_part(value), header);
    CacheRecord record;
    if (!record_describe(key, (Bytes){header, value.size}, &record, cause))
        return false;
    for (const CacheTensor *tensor = record.tensors; tensor < record.tensors + record.count; tensor++)
        if (tensor->rank && !strcmp(tensor->name, name))
            *rows = tensor->shape[0];
    return *rows || fail(cause, "has no rows of %s", name);
}

static bool rows_action(Transaction *transaction, void *context, Error *error) {
    const LookupBatch *batch = context;
    Bytes values[LOOKUPS_BETWEEN_DROPS];
    for (int64_t i = 0; i < batch->count; i++) {
        if (!get_record(transaction, batch->table, batch->lookups[i].key, &values[i], error))
            return false;
        store_prefetch(transaction, header_part(values[i]));
    }
    for (int64_t i = 0; i < batch->count; i++) {
        Hash key = batch->lookups[i].key;
        int64_t *rows = &batch->rows[batch->lookups[i].index];
        Error cause;
        *rows = 0;
        if (values[i].data && !read_rows(transaction, key, values[i], batch->tensor, rows, &cause))
            return fail_record(batch->cache, batch->table, key, values[i], &cause, error);
    }
    return true;
}

bool cache_count_rows(Cache *cache, CacheTable table, const Hash *keys, int64_t count, const char *name,
                      int64_t *rows, Error *error) {
    return look_up((LookupBatch){cache, table, .tensor = name, .rows = rows}, keys, count, rows_action,
                   error);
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
    if (!get_record(transaction, reading->table, reading->key, &value, error))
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
    return fail_record(reading->cache, reading->table, reading->key, value, &cause, error);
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

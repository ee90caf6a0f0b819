// Inside cache-format only: the LMDB environment, as tables of bytes and transactions that last one call.
#pragma once

#include "base/hash_map.h"
#include "cache-format/cache.h"

// A cache has the lowest version that describes it, so that older tools go on reading what they can.
enum {
    CACHE_FIRST_VERSION = 1,
    CACHE_MASKS_VERSION = 2,
    CACHE_REFERENCES_VERSION = 3, // and class copies, and masked texts
    CACHE_FORMAT_VERSION = CACHE_REFERENCES_VERSION
};

typedef enum { TABLE_META, TABLE_LISTS, TABLE_LATENTS, TABLE_TEXTS, TABLE_FILES, TABLE_COUNT } Table;

typedef struct {
    const void *data;
    int64_t size;
} Bytes;

static inline Bytes bytes_of_text(const char *text) {
    return (Bytes){text, (int64_t)strlen(text)};
}

static inline Bytes bytes_of_hash(const Hash *hash) {
    return (Bytes){hash->bytes, sizeof hash->bytes};
}

typedef struct Store Store;
typedef struct Transaction Transaction;

// `folder` outlives the store.
Store *store_open(const char *folder, CacheMode mode, Error *error);
void store_close(Store *store); // accepts NULL

int64_t store_file_bytes(const Store *store);

// Writes a copy with no free pages to an empty file; and the size that it would have.
bool store_copy_compact(Store *store, int fd, Error *error);
bool store_used_bytes(Store *store, int64_t *bytes, Error *error);

typedef bool (*StoreAction)(Transaction *transaction, void *context, Error *error);

// Runs `action` on a snapshot.
bool store_view(Store *store, StoreAction action, void *context, Error *error);

// Runs `action` and commits, or changes nothing. It runs again whenever the map has to grow.
bool store_change(Store *store, StoreAction action, void *context, Error *error);

// The value lasts until the transaction's next put or its end. An absent one has no data.
bool store_get(Transaction *transaction, Table table, Bytes key, Bytes *value, Error *error);

// For the first bytes of many values, in a snapshot. Touching the map would wait for the disk at each one,
// and read up to megabytes around it. The first call only starts the read, and the second copies the bytes.
void store_prefetch(const Transaction *transaction, Bytes part);
void store_copy(const Transaction *transaction, Bytes part, void *to);

// A hash in TABLE_META. `*found` is false, and the hash zero, if there is none.
bool store_get_hash(Transaction *transaction, Bytes key, Hash *hash, bool *found, Error *error);
// The same in a snapshot of its own.
bool store_view_hash(Store *store, Bytes key, Hash *hash, bool *found, Error *error);

// Writes nothing if the value is already there. Otherwise sets `*changed`, unless that is NULL.
bool store_put(Transaction *transaction, Table table, Bytes key, Bytes value, bool *changed, Error *error);

// Removes each entry whose key is a hash that `kept` lacks, and adds their number to `*removed`.
bool store_remove_others(Transaction *transaction, Table table, const HashMap *kept, int64_t *removed,
                         Error *error);

// Never lowers it, since earlier lists stay.
bool store_raise_version(Transaction *transaction, uint32_t version, Error *error);

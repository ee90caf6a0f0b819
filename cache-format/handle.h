// Inside cache-format only: what a Cache is.
#pragma once

#include "cache-format/store.h"

#include <pthread.h>

// What mends a mask or a sample list, to follow "run ".
#define BUCKET_AGAIN "dit-bucket again, with the images and flags that made it"

typedef struct {
    Table table;
    Hash key;
    Bytes value;
} PendingRecord;

struct Cache {
    char *folder;
    char *folder_word; // quoted for a shell, in the commands that messages give
    Store *store;
    json_t *settings;
    bool changed;
    pthread_mutex_t pending_mutex;
    PendingRecord *pending;
    int64_t pending_count, pending_bytes;
    double committed_at;
};

// Frees the records that were put and not committed.
void pending_clear(Cache *cache);

// cache_update_settings, as a part of the caller's transaction.
bool settings_apply(Cache *cache, Transaction *transaction, const json_t *changes, Error *error);

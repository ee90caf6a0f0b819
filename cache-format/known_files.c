#include "cache-format/known_files.h"

#include "cache-format/handle.h"

#include <assert.h>
#include <stddef.h>

typedef struct {
    FileState state;
    FileFacts facts;
    Hash checksum;
} Entry;

static_assert(sizeof(Entry) == 88, "the layout is FORMAT.md's");

static Hash entry_checksum(const Entry *entry) {
    return hash_bytes(entry, offsetof(Entry, checksum));
}

typedef struct {
    KnownFile *files;
    int64_t count;
} FileBatch;

static bool recall_action(Transaction *transaction, void *context, Error *error) {
    const FileBatch *batch = context;
    for (KnownFile *file = batch->files; file < batch->files + batch->count; file++) {
        Bytes value;
        Entry entry;
        if (!store_get(transaction, TABLE_FILES, bytes_of_hash(&file->name), &value, error))
            return false;
        if (value.size != sizeof entry)
            continue;
        memcpy(&entry, value.data, sizeof entry);
        file->known = memcmp(&entry.state, &file->state, sizeof entry.state) == 0 &&
                      hash_equal(entry.checksum, entry_checksum(&entry));
        if (file->known)
            file->facts = entry.facts;
    }
    return true;
}

bool cache_recall_files(Cache *cache, KnownFile *files, int64_t count, Error *error) {
    return store_view(cache->store, recall_action, &(FileBatch){files, count}, error);
}

static bool remember_action(Transaction *transaction, void *context, Error *error) {
    const FileBatch *batch = context;
    for (const KnownFile *file = batch->files; file < batch->files + batch->count; file++) {
        if (!file->known)
            continue;
        Entry entry = {.state = file->state, .facts = file->facts};
        entry.checksum = entry_checksum(&entry);
        if (!store_put(transaction, TABLE_FILES, bytes_of_hash(&file->name), (Bytes){&entry, sizeof entry},
                       NULL, error))
            return false;
    }
    return true;
}

bool cache_remember_files(Cache *cache, const KnownFile *files, int64_t count, Error *error) {
    return store_change(cache->store, remember_action, &(FileBatch){(KnownFile *)files, count}, error);
}

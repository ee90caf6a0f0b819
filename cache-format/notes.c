#include "cache-format/notes.h"

#include "cache-format/handle.h"

bool cache_find_note(Cache *cache, Hash key, Hash *value, bool *found, Error *error) {
    return store_view_hash(cache->store, bytes_of_hash(&key), value, found, error);
}

static bool add_action(Transaction *transaction, void *context, Error *error) {
    const CacheNotes *notes = context;
    for (int64_t i = 0; i < notes->count; i++) {
        Bytes key = bytes_of_hash(&notes->items[i].key), old;
        if (!store_get(transaction, TABLE_META, key, &old, error) ||
            !(old.data ||
              store_put(transaction, TABLE_META, key, bytes_of_hash(&notes->items[i].value), NULL, error)))
            return false;
    }
    return true;
}

bool cache_add_notes(Cache *cache, const CacheNotes *notes, Error *error) {
    return notes->count == 0 || store_change(cache->store, add_action, (void *)notes, error);
}
